use crate::engine::Engine;
pub(crate) struct Exposed;
pub(crate) fn serve(_: &mut Engine, _: outrigger_proto::Proc, _: &[u8]) {}
pub(crate) fn take_reply(_: &mut Engine, _: &[u8]) {}
