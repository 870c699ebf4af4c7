//! The table's types, and how each is spelled in C and in Rust.

use super::prefixed;

/// The kinds of object that have handles.
pub const HANDLES: [&str; 11] =
    ["Comm", "Datatype", "Errhandler", "File", "Group", "Info", "Message", "Op", "Request", "Session", "Win"];

/// Types that differ in a call's large-count twin: the table's name, then each of its two meanings.
const WIDENING: [(&str, &str, &str); 5] = [
    ("count", "int", "Count"),
    ("displ", "int", "Aint"),
    ("bytes", "Aint", "Count"),
    ("user_fn", "User_function", "User_function_c"),
    ("conversion_fn", "Datarep_conversion_function", "Datarep_conversion_function_c"),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Value,
    In,
    Out,
    InOut,
}

#[derive(Clone)]
pub struct Type {
    pub direction: Direction,
    pub base: String,
    /// The argument that holds the length, if this is an array and one does.
    pub length: Option<String>,
    pub is_array: bool,
}

impl Type {
    pub fn parse(text: &str) -> Type {
        let (direction, rest) = match text.split_once(' ') {
            None => (Direction::Value, text),
            Some(("in", rest)) => (Direction::In, rest),
            Some(("out", rest)) => (Direction::Out, rest),
            Some(("inout", rest)) => (Direction::InOut, rest),
            Some(_) => panic!("`{text}` has no known direction"),
        };
        let (base, length) = rest.trim_end_matches(']').split_once('[').unwrap_or((rest, ""));
        let length = (!length.is_empty()).then(|| length.to_owned());
        Type { direction, base: base.to_owned(), length, is_array: rest.ends_with(']') }
    }

    pub fn widens(&self) -> bool {
        WIDENING.iter().any(|(name, ..)| *name == self.base)
    }

    /// Settles a widening type on its meaning in the ordinary or the large-count form.
    pub fn settle(&mut self, large: bool) {
        if let Some(&(_, narrow, wide)) = WIDENING.iter().find(|(name, ..)| *name == self.base) {
            self.base = if large { wide } else { narrow }.to_owned();
        }
    }

    pub fn is_ellipsis(&self) -> bool {
        self.base == "..."
    }

    pub fn is_handle(&self) -> bool {
        HANDLES.contains(&&*self.base)
    }

    pub fn is_callback(&self) -> bool {
        self.base.contains("_function")
    }

    /// Declares `name` in C.
    pub fn c(&self, name: &str) -> String {
        let base = match self.base.as_str() {
            "..." => return "...".to_owned(),
            "address" => return format!("void *{name}"),
            "triple" => return format!("int {name}[][3]"),
            "bool" | "index" | "length" => "int ".to_owned(),
            "string" => "const char *".to_owned(),
            "strings" => "char **".to_owned(),
            base @ ("int" | "char" | "void" | "double") => format!("{base} "),
            base if self.is_callback() => format!("{} *", prefixed(base)),
            base => format!("{} ", prefixed(base)),
        };
        match self.direction {
            Direction::Value => format!("{base}{name}"),
            Direction::In => format!("const {base}*{name}"),
            Direction::Out | Direction::InOut => format!("{base}*{name}"),
        }
    }

    pub fn rust(&self) -> String {
        let base = match self.base.as_str() {
            "int" | "bool" | "index" | "length" | "Fint" | "T_cb_safety" | "T_source_order" => {
                "c_int".to_owned()
            }
            "F08_status" => "c::Status".to_owned(),
            "char" => "c_char".to_owned(),
            "void" => "c_void".to_owned(),
            "double" => "f64".to_owned(),
            "string" => "*const c_char".to_owned(),
            "strings" => "*mut *mut c_char".to_owned(),
            "triple" => "[c_int; 3]".to_owned(),
            "User_function" => "object::UserFunction<c_int>".to_owned(),
            "User_function_c" => "object::UserFunction<c::Count>".to_owned(),
            _ if self.is_callback() => "c::Callback".to_owned(),
            base if base == "address" || base.starts_with("T_") => "*mut c_void".to_owned(),
            base if HANDLES.contains(&base) => format!("Handle<object::{base}>"),
            base => format!("c::{}", base.trim_start_matches("MPIX_")),
        };
        match self.direction {
            Direction::Value => base,
            Direction::In => format!("*const {base}"),
            Direction::Out | Direction::InOut => format!("*mut {base}"),
        }
    }
}
