//! Reads the table of calls, whose syntax `calls/README.md` gives, and expands each line into its twins.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use super::types::{Direction, Type};
use super::{Abi, prefixed};

pub struct Chapter {
    /// The module of `bind` that holds the chapter's bindings.
    pub module: String,
    pub title: String,
    pub calls: Vec<Call>,
}

/// One C function.
#[derive(Clone)]
pub struct Call {
    pub name: String,
    /// The function that does the work.
    pub binding: String,
    /// The arguments that all twins share.
    pub args: Vec<Arg>,
    /// Which twin this is, if the call has any, and the arguments that it alone has.
    pub form: Option<(Form, Vec<Param>)>,
    /// What the call returns, if that is not an error code.
    pub value: Option<Type>,
    /// What follows `@` in the table.
    pub handler: Option<String>,
    /// The code with which the tool interface refuses it, whatever its arguments.
    pub refusal: Option<String>,
    /// What follows `?` in the table.
    pub polling: Option<String>,
    /// What follows `~` in the table: the function that does the work for Fortran, if that is another.
    pub fortran_binding: Option<String>,
    /// Whether this is the large-count twin, if the binding wants to know.
    pub large: Option<bool>,
}

#[derive(Clone, Copy)]
pub enum Form {
    Blocking,
    Nonblocking,
    Persistent,
}

/// One C parameter, or a bundle of them.
pub type Arg = Vec<Param>;

#[derive(Clone)]
pub struct Param {
    pub name: String,
    pub ty: Type,
}

impl Call {
    pub fn params(&self) -> impl Iterator<Item = &Param> {
        self.args.iter().flatten().chain(self.form.iter().flat_map(|(_, own)| own))
    }

    /// The call itself, and its large-count twin if it has one.
    fn widths(self) -> Vec<Call> {
        let settled = |large| {
            let mut call = self.clone();
            call.args.iter_mut().flatten().for_each(|param| param.ty.settle(large));
            call.large = call.large.map(|_| large);
            call.name += if large { "_c" } else { "" };
            call
        };
        let widens = self.params().any(|param| param.ty.widens());
        if widens { vec![settled(false), settled(true)] } else { vec![self] }
    }
}

type Bundles = HashMap<String, Arg>;

pub fn read(folder: &Path, abi: Abi) -> Vec<Chapter> {
    let bundles: Bundles = statements(&super::read(&folder.join("bundles.def")))
        .iter()
        .map(|line| {
            let (name, args, _) = signature(line, &Bundles::new());
            (name.to_owned(), args.concat())
        })
        .collect();

    let listing = fs::read_dir(folder).expect("the table's folder is readable");
    let mut files: Vec<_> =
        listing.map(|entry| entry.expect("the table's folder is readable").path()).collect();
    files.retain(|path| path.extension().is_some_and(|extension| extension == "txt"));
    files.sort();
    files
        .iter()
        .filter_map(|path| {
            let text = super::read(path);
            let labels = text.lines().find_map(|line| line.strip_prefix('[')?.strip_suffix(']'));
            abi.place_in(labels.unwrap_or(""))?;
            let title = text.lines().next().and_then(|line| line.strip_prefix("# "));
            let mut chapter = Chapter {
                module: path.file_stem().expect("a file has a name").to_string_lossy().into_owned(),
                title: title.unwrap_or_else(|| panic!("{} has no title", path.display())).to_owned(),
                calls: statements(&text).iter().flat_map(|line| expand(line, &bundles)).collect(),
            };
            if abi == Abi::OpenMpi && chapter.module == "collectives" {
                chapter.calls.extend(early_names(&chapter.calls));
            }
            Some(chapter)
        })
        .collect()
}

/// Open MPI 4 has the persistent collectives under `MPIX_` names.
fn early_names(collectives: &[Call]) -> Vec<Call> {
    let persistent = collectives.iter().filter(|call| call.name.ends_with("_init"));
    persistent.map(|call| Call { name: call.name.replace("MPI_", "MPIX_"), ..call.clone() }).collect()
}

/// The lines that are not comments, each with its continuations.
fn statements(text: &str) -> Vec<String> {
    let joined = text.replace("\n    ", " ");
    joined
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with(['#', '[']))
        .map(str::to_owned)
        .collect()
}

/// Splits `name(args) rest`.
fn signature<'a>(text: &'a str, bundles: &Bundles) -> (&'a str, Vec<Arg>, &'a str) {
    let Some((name, rest)) = text.split_once('(') else { return (text, Vec::new(), "") };
    let (args, rest) = rest.split_once(')').unwrap_or_else(|| panic!("`{text}` lacks a `)`"));
    let args = args.split(", ").filter(|arg| !arg.is_empty());
    (name, args.map(|arg| bundles.get(arg).cloned().unwrap_or_else(|| vec![param(arg)])).collect(), rest)
}

fn param(text: &str) -> Param {
    match text.split_once(": ") {
        Some((name, ty)) => Param { name: name.to_owned(), ty: Type::parse(ty) },
        None => {
            let ty = Type::parse(text);
            Param { name: if ty.base == "File" { "fh".to_owned() } else { ty.base.to_lowercase() }, ty }
        }
    }
}

/// Every C function that one line of the table stands for.
fn expand(line: &str, bundles: &Bundles) -> Vec<Call> {
    let (name, mut args, rest) = signature(line, bundles);
    let mut binding = name.trim_start_matches("MPIX_").to_lowercase();
    let (mut value, mut handler, mut large, mut twins) = (None, None, None, Vec::new());
    let (mut refusal, mut polling, mut fortran_binding) = (None, None, None);
    let mut words = rest.split_whitespace();
    while let Some(word) = words.next() {
        match word.split_at(1) {
            ("-", ">") => value = words.next().map(Type::parse),
            ("=", function) => binding = function.replace('<', "::<object::"),
            ("~", function) => {
                fortran_binding = Some(function.replace('<', "::<object::").replace(',', ", c::"))
            }
            ("!", code) => refusal = Some(prefixed(code)),
            ("@", whose) => handler = Some(whose.to_owned()),
            ("?", until) => polling = Some(until.to_owned()),
            ("%", "large") => large = Some(false),
            ("+", twin) => twins.push(signature(twin, bundles)),
            _ => panic!("`{word}` means nothing in `{line}`"),
        }
    }

    let mut forms = vec![(name, None)];
    if !twins.is_empty() {
        let status = args.pop_if(|arg| arg[0].ty.base == "Status" && arg[0].ty.direction == Direction::Out);
        forms[0].1 = Some((Form::Blocking, status.unwrap_or_default()));
    }
    for (twin, own, _) in twins {
        let form = if twin.ends_with("_init") { Form::Persistent } else { Form::Nonblocking };
        forms.push((twin, Some((form, [own.concat(), vec![param("out Request")]].concat()))));
    }
    forms
        .into_iter()
        .map(|(name, form)| Call {
            name: prefixed(name),
            binding: binding.clone(),
            args: args.clone(),
            form,
            value: value.clone(),
            handler: handler.clone(),
            refusal: refusal.clone(),
            polling: polling.clone(),
            fortran_binding: fortran_binding.clone(),
            large,
        })
        .flat_map(Call::widths)
        .collect()
}
