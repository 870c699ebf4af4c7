//! Fills the `@NAME@` gaps in the templates of the C headers.

use std::path::Path;

use super::calls::{Call, Chapter};
use super::constants::Section;
use super::types::HANDLES;

pub fn fill(template: &Path, chapters: &[Chapter], constants: &[Section]) -> String {
    super::read(template)
        .replace("@VERSION@", env!("CARGO_PKG_VERSION"))
        .replace("@HANDLES@\n", &HANDLES.map(handle).concat())
        .replace(
            "@CONSTANTS@\n",
            &constants.iter().filter(|it| it.is_in_c).map(section).collect::<Vec<_>>().join("\n"),
        )
        .replace("@CALLS@\n", &chapters.iter().map(chapter).collect::<Vec<_>>().join("\n"))
}

fn handle(kind: &str) -> String {
    format!("typedef struct MPI_ABI_{kind} *MPI_{kind};\n")
}

/// Integers are macros, so that programs can test them with `#if` and `#ifdef`.
fn section(Section { ty, constants, .. }: &Section) -> String {
    if let Some(name) = ty.strip_prefix("enum ") {
        let items: Vec<_> = constants.iter().map(|(name, value)| format!("    {name} = {value}")).collect();
        return format!("typedef {ty} {{\n{}\n}} {name};\n", items.join(",\n"));
    }
    if let Some(name) = ty.strip_prefix("struct ") {
        let field = |(name, ints): &(String, String)| match ints.as_str() {
            "1" => format!("    int {name};\n"),
            _ => format!("    int {name}[{ints}];\n"),
        };
        return format!("typedef struct {{\n{}}} {name};\n", constants.iter().map(field).collect::<String>());
    }
    let define = |(name, value): &(String, String)| match ty.as_str() {
        "int" if value.starts_with('-') => format!("#define {name} ({value})\n"),
        "int" => format!("#define {name} {value}\n"),
        _ => format!("#define {name} (({ty}){value})\n"),
    };
    constants.iter().map(define).collect()
}

pub fn chapter(chapter: &Chapter) -> String {
    let prototypes = |prefix| chapter.calls.iter().map(|call| prototype(call, prefix)).collect::<String>();
    format!("/* {} */\n\n{}\n{}", chapter.title, prototypes(""), prototypes("P"))
}

fn prototype(call: &Call, prefix: &str) -> String {
    let params: Vec<_> = call.params().map(|param| param.ty.c(&param.name)).collect();
    let params = if params.is_empty() { "void".to_owned() } else { params.join(", ") };
    let function = format!("{prefix}{}({params});\n", call.name);
    call.value.as_ref().map_or_else(|| format!("int {function}"), |ty| ty.c(&function))
}
