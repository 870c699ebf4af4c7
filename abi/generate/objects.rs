//! Writes the objects whose addresses are Open MPI's predefined handles.

use super::constants::Section;
use super::prefixed;
use super::types::HANDLES;

/// The size that Open MPI pads an object of a kind to. An executable that copies the object counts on it.
pub fn bytes(kind: &str) -> usize {
    match kind {
        "Group" | "Info" | "Message" | "Request" => 256,
        "Errhandler" => 1024,
        "File" => 1536,
        "Op" => 2048,
        _ => 512,
    }
}

/// The number and the symbol of each object of a kind.
pub fn of_kind<'a>(sections: &'a [Section], kind: &str) -> Vec<(usize, &'a str)> {
    let sections = sections.iter().filter(|section| section.ty == prefixed(kind));
    let pairs = sections.flat_map(|section| section.constants.iter().zip(&section.objects));
    let mut objects: Vec<_> =
        pairs.map(|((_, number), symbol)| (number.parse().expect("it is a number"), &**symbol)).collect();
    objects.sort_unstable();
    objects.dedup();
    objects
}

/// For each kind, its handles by their numbers. The library that does not `define` the objects imports them.
pub fn rust(sections: &[Section], define: bool) -> String {
    let mut out = String::new();
    for kind in HANDLES {
        let (objects, bytes) = (of_kind(sections, kind), bytes(kind));
        for (number, symbol) in &objects {
            out += &match define {
                true => format!(
                    "#[unsafe(no_mangle)]\npub static mut {symbol}: Padded<{bytes}> = Padded::new({number});\n"
                ),
                false => format!("unsafe extern \"C\" {{ static mut {symbol}: u32; }}\n"),
            };
        }
        let word = |number| match objects.iter().find(|object| object.0 == number) {
            Some((_, symbol)) => format!("    Word::at((&raw const {symbol}).cast()),\n"),
            None => format!("    Word::of(&[], {number}),\n"),
        };
        let words: String = (0..objects.last().map_or(0, |last| last.0 + 1)).map(word).collect();
        out += &format!("pub const {}: &[Word] = &[\n{words}];\n", kind.to_uppercase());
    }
    out
}
