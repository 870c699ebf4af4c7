//! Writes the entry points: each converts its arguments, runs its binding and returns a code.

use super::calls::{Arg, Call, Chapter, Form, Param};
use super::types::{Direction, Type};
use super::{Abi, list};

/// Each call's code under its `PMPI_` name, and an empty function under its `MPI_` name. Rust exports
/// only what it defines, so the empty one is there for [`aliases`] to replace.
pub fn rust(chapters: &[Chapter], abi: Abi) -> String {
    let mut out = String::new();
    for chapter in chapters {
        for call in &chapter.calls {
            let params = call.params().filter(|param| !param.ty.is_ellipsis());
            let params = list(params.map(|param| format!("{}: {}", param.name, param.ty.rust())));
            let returns = call.value.as_ref().map_or("c_int".to_owned(), |ty| ty.rust());
            let timed = |function: &str| timing(chapter, call, function);
            let name = &call.name;
            let body = timed(&format!("P{name}")) + &body(call, &chapter.module, &call.binding);
            // A callback's exception passes through `enter`. The other calls run no callback.
            let convention = if call.value.is_some() { "C" } else { "C-unwind" };
            out += &format!(
                "#[unsafe(no_mangle)]\nextern \"C\" fn {name}() {{}}\n\
                 #[unsafe(no_mangle)]\nunsafe extern \"{convention}\" fn P{name}({params}) -> {returns} {{\n    {body}\n}}\n\n"
            );
            if let Some(binding) = call.fortran_binding.as_ref().filter(|_| abi != Abi::Mpich) {
                let name = super::fortran::twin(call);
                let body = timed(&name) + &self::body(call, "fortran", binding);
                out += &format!(
                    "#[unsafe(no_mangle)]\nunsafe extern \"C-unwind\" fn {name}({params}) -> c_int {{\n    {body}\n}}\n\n"
                );
            }
        }
    }
    out
}

/// A linker script that gives each `MPI_` name the address of its `PMPI_` name.
pub fn aliases(chapters: &[Chapter]) -> String {
    chapters
        .iter()
        .flat_map(|chapter| &chapter.calls)
        .map(|call| format!("{0} = P{0};\n", call.name))
        .collect()
}

/// Whether a profile counts the call. It leaves out the chapters and the queries in which no call waits or moves data.
fn is_timed(chapter: &Chapter, call: &Call) -> bool {
    const WHOLE: [&str; 7] =
        ["checkpoints", "collectives", "one_sided", "partitioned", "point_to_point", "processes", "requests"];
    const VERBS: [&str; 7] = ["_read", "_write", "_sync", "_shared", "_detach", "_finalize", "_Finalize"];

    let has_verb = || VERBS.iter().any(|verb| call.name.contains(verb));
    call.form.is_some()
        || WHOLE.contains(&&*chapter.module)
        || ["buffers", "files", "sessions", "world"].contains(&&*chapter.module)
            && has_verb()
            && call.name != "MPI_Finalized"
}

/// The statement with which an entry point starts. In a profile, `function` has itself called again, and timed.
fn timing(chapter: &Chapter, call: &Call, function: &str) -> String {
    if !is_timed(chapter, call) {
        return String::new();
    }
    format!(
        "if profile::is_due() {{\n        // SAFETY: they are the same arguments.\n        \
         return profile::time_entry(\"{}\", &mut move || unsafe {{ {function}({}) }});\n    }}\n    ",
        call.name,
        list(call.params().map(|param| param.name.clone()))
    )
}

fn body(call: &Call, module: &str, binding: &str) -> String {
    if call.value.is_some() {
        return format!("bind::{module}::{binding}({})", list(call.params().map(|param| param.name.clone())));
    }
    let work = match &call.refusal {
        Some(code) => format!("bind::{module}::refuse(c::{code})"),
        None => format!("bind::{module}::{binding}({})", list(arguments(call))),
    };
    let work = match &call.polling {
        Some(polling) => format!(
            "{{ #[cfg(mpich)] bind::mpich::poll_requests({}, bind::mpich::Polling::{polling})?; {work} }}",
            requests(call)
        ),
        None => work,
    };
    let entry = match call.name.strip_prefix("MPI_T_") {
        Some(name) => format!("bind::{module}::enter(c\"{}\", {}", call.name, name == "init_thread"),
        None => format!("enter(c\"{}\", {}", call.name, owner(call)),
    };
    format!(
        "// SAFETY: the program passes what MPI asks of it, which is all that conversions and bindings need.\n    \
         unsafe {{ {entry}, #[inline(always)] move || {work}) }}"
    )
}

/// The address and the number of the requests that a call completes.
fn requests(call: &Call) -> String {
    let Param { name, ty } =
        call.params().find(|param| param.ty.base == "Request").expect("it takes requests");
    let address = if ty.direction == Direction::Value { "&raw const " } else { "" };
    format!("{address}{name}, {}", ty.length.as_deref().unwrap_or("1"))
}

/// Whose error handler a call uses.
fn owner(call: &Call) -> String {
    match call.handler.as_deref() {
        Some("errhandler") => "Given(errhandler)".to_owned(),
        Some("files") => "Handle::<object::File>::NULL".to_owned(),
        Some("named") => "NoObject".to_owned(),
        Some(other) => panic!("{} has the unknown handler @{other}", call.name),
        None => {
            let has_handler = |base: &str| ["Comm", "Win", "File", "Session"].contains(&base);
            match call
                .params()
                .find(|param| has_handler(&param.ty.base) && param.ty.direction != Direction::Out)
            {
                Some(param) if param.ty.direction == Direction::Value => param.name.clone(),
                Some(param) => format!("Handle::at({})", param.name),
                None => "NoObject".to_owned(),
            }
        }
    }
}

/// What the binding is given: an array stands for its length too.
fn arguments(call: &Call) -> Vec<String> {
    let is_length = |arg: &Arg| call.params().any(|param| param.ty.length.as_ref() == Some(&arg[0].name));
    let given = call.args.iter().filter(|arg| !is_length(arg) && !arg[0].ty.is_ellipsis());
    let form = call.form.as_ref().map(|(form, own)| {
        let constructor = match form {
            Form::Blocking if own.is_empty() => "blocking",
            Form::Blocking => "with_status",
            Form::Nonblocking => "nonblocking",
            Form::Persistent if own.len() == 1 => "persistent",
            Form::Persistent => "persistent_with_hints",
        };
        format!("Form::{constructor}({})", list(own.iter().map(|param| converted(&vec![param.clone()]))))
    });
    given.map(converted).chain(form).chain(call.large.map(|large| large.to_string())).collect()
}

fn converted(arg: &Arg) -> String {
    let value = match &arg[..] {
        [Param { name, ty: Type { length: Some(length), .. } }] => {
            format!("({name}, usize::from_c({length}, \"{length}\")?)")
        }
        [only] => only.name.clone(),
        bundle => format!("({})", list(bundle.iter().map(|param| param.name.clone()))),
    };
    format!("FromC::from_c({value}, \"{}\")?", arg[0].name)
}
