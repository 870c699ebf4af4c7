//! The tool interface's sessions and handles.

use outrigger::tools::{self, FILE_THREADS, GAUGES, Gauge, GaugeSession, SettingHandle, ToolError};

use crate::job::ranks;
use crate::support::kill;

fn gauge(name: &str) -> &'static Gauge {
    GAUGES.iter().find(|gauge| gauge.name == name).unwrap()
}

#[test]
fn handles_last_until_the_last_finalize_and_their_numbers_are_never_reused() {
    ranks(1).run_bare(|| {
        assert_eq!(GaugeSession::new(), Err(ToolError::NotInitialized));
        tools::init();
        tools::init();
        let (session, handle) = (GaugeSession::new()?, SettingHandle::new(&FILE_THREADS)?);
        tools::finalize()?;
        handle.setting()?.set(3)?;
        tools::finalize()?;
        assert_eq!(tools::finalize(), Err(ToolError::NotInitialized));

        tools::init();
        assert!(GaugeSession::new()? != session && SettingHandle::new(&FILE_THREADS)? != handle);
        assert_eq!(
            [session.free(), handle.free()],
            [ToolError::InvalidSession, ToolError::InvalidHandle].map(Err)
        );
        assert_eq!(FILE_THREADS.get(), 3);
        Ok(())
    });
}

#[test]
fn each_handle_of_a_counter_counts_only_while_it_is_started() {
    ranks(2).losing(1).run(|world| {
        tools::init();
        let (session, other) = (GaugeSession::new()?, GaugeSession::new()?);
        let (running, stopped) = (session.insert(gauge("deaths"))?, session.insert(gauge("deaths"))?);
        let (level, never_started) = (session.insert(gauge("objects"))?, other.insert(gauge("deaths"))?);
        session.start(None)?;
        session.stop(Some(stopped))?;
        session.replace(running, 10)?;
        kill(world, 1);
        assert_eq!([session.read(running)?, session.read(stopped)?, other.read(never_started)?], [11, 0, 0]);
        assert_eq!([session.replace(running, 0)?, session.read(running)?], [11, 0]);

        assert_eq!(session.read(level)?, 2);
        assert_eq!(session.stop(Some(level)), Err(ToolError::Continuous));
        assert_eq!(session.reset(Some(level)), Err(ToolError::ReadOnly));
        assert_eq!(other.read(running), Err(ToolError::InvalidHandle));
        Ok(())
    });
}
