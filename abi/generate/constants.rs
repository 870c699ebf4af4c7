//! Reads one ABI's side of the table of constants, and writes it in Rust.

use std::path::Path;

use super::types::HANDLES;
use super::{Abi, prefixed};

/// Constants of one C type, in the table's order.
pub struct Section {
    pub ty: String,
    pub is_in_c: bool,
    /// Each one's C name, and its value as a literal that C and Rust read alike, or as a function's name.
    pub constants: Vec<(String, String)>,
    /// For Open MPI's handles, the symbol of each one's object.
    pub objects: Vec<String>,
}

pub fn read(path: &Path, abi: Abi) -> Vec<Section> {
    let mut sections: Vec<Section> = Vec::new();
    let mut place = None;
    for line in super::read(path).lines().filter(|line| !line.starts_with('#')) {
        if let Some((ty, labels)) = line.strip_prefix('[').and_then(|heading| heading.split_once(']')) {
            place = abi.place_in(labels.trim());
            let is_in_c = !(abi == Abi::Standard && labels.contains("fortran"));
            let (constants, objects) = Default::default();
            sections.extend(place.map(|_| Section { ty: ty.to_owned(), is_in_c, constants, objects }));
            continue;
        }
        let (Some(place), Some(section)) = (place, sections.last_mut()) else { continue };
        for pair in line.split_whitespace() {
            let (name, values) = pair.split_once('=').unwrap_or_else(|| panic!("`{pair}` has no value"));
            let value = if values.contains('/') { values.split('/').nth(place) } else { Some(values) };
            let mut parts = value.unwrap_or_else(|| panic!("`{pair}` has too few values")).split(':');
            section.constants.extend(parts.next().map(|value| (prefixed(name), value.to_owned())));
            section.objects.extend(parts.next().map(|object| format!("ompi_{object}")));
        }
    }
    sections
}

/// The status; the constants, with pointers and handles as `usize`; a list of the
/// predefined handles of each kind; and the codes of the error classes and of the tool interface.
pub fn rust(sections: &[Section]) -> String {
    let mut out = String::new();
    let (mut classes, mut tool_errors) = (String::new(), String::new());
    for section in sections {
        if let Some(name) = section.ty.strip_prefix("struct MPI_") {
            let field = |(name, ints): &(String, String)| {
                let ty = if ints == "1" { "c_int".to_owned() } else { format!("[c_int; {ints}]") };
                format!("    pub {}: {ty},\n", name.trim_start_matches("MPI_").to_lowercase())
            };
            let fields: String = section.constants.iter().map(field).collect();
            out += &format!("#[derive(Default)]\n#[repr(C)]\npub struct {name} {{\n{fields}}}\n");
            continue;
        }
        let ty = match section.ty.as_str() {
            "MPI_Offset" => "i64",
            ty if ty == "int" || ty.starts_with("enum ") => "c_int",
            _ => "usize",
        };
        for (name, value) in
            section.constants.iter().filter(|(_, value)| !value.starts_with(char::is_alphabetic))
        {
            let value = if ty == "usize" { format!("{value}_isize as usize") } else { value.clone() };
            out += &format!("pub const {name}: {ty} = {value};\n");
            if section.ty.starts_with("extern ") {
                out +=
                    &format!("#[unsafe(export_name = \"{name}\")]\nstatic {name}_VARIABLE: {ty} = {name};\n");
            }
            if name.starts_with("MPI_T_ERR_") {
                tool_errors += &format!("    ({name}, \"{name}\"),\n");
            }
            let class = name.strip_prefix("MPI_ERR_").or(name.strip_prefix("MPIX_ERR_"));
            if let Some(class) = class.filter(|class| *class != "LASTCODE") {
                let class: String =
                    class.split('_').map(|word| word[..1].to_owned() + &word[1..].to_lowercase()).collect();
                classes += &format!("    (Class::{class}, {name}, \"{name}\"),\n");
            }
        }
    }
    for kind in HANDLES {
        let of_kind = sections.iter().filter(|section| section.ty == prefixed(kind));
        let rows: String = of_kind
            .flat_map(|section| &section.constants)
            .map(|(name, value)| format!("    ({value}, \"{name}\"),\n"))
            .collect();
        out += &format!("pub const {}_NAMES: &[(usize, &str)] = &[\n{rows}];\n", kind.to_uppercase());
    }
    out += &format!("pub const TOOL_ERRORS: &[(c_int, &str)] = &[\n{tool_errors}];\n");
    out + &format!("#[allow(unused_macros)]\nmacro_rules! classes {{ () => {{ &[\n{classes}] }} }}\n")
}
