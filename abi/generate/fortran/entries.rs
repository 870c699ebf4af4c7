//! Writes the Fortran library's procedures. Each converts its arguments, calls C's function, and converts the results.
//!
//! `mpi_send_` calls `MPI_Send` and `pmpi_send_` calls `PMPI_Send`, so a profiler in either language sees a call once.

use super::super::calls::{Call, Chapter, Param};
use super::super::types::{Direction, Type};
use super::super::{Abi, list};
use super::{Dummy, Procedure, procedures, twin};

#[derive(Clone, Copy, PartialEq)]
pub enum Linkage {
    /// A buffer is its address. `ierror` may be absent, so this serves all three forms.
    Plain,
    /// The same for `mpi_f08`, where that differs.
    F08,
    /// Buffers and strings are C descriptors.
    Descriptors,
}

impl Linkage {
    pub fn symbol(self, prefix: &str, call: &Call) -> String {
        let suffix = match self {
            Linkage::Plain => "_",
            Linkage::F08 => "_f08_",
            Linkage::Descriptors => "_f08ts",
        };
        format!("{prefix}{}{suffix}", call.name).to_lowercase()
    }
}

/// The procedures that an ABI has, each with its linkages.
pub fn all(chapters: &[Chapter], abi: Abi) -> impl Iterator<Item = (Procedure<'_>, Vec<Linkage>)> {
    let wanted = move |it: &Procedure<'_>| it.generic().is_some() && (abi == Abi::Standard || !it.is_large());
    procedures(chapters).filter(wanted).map(move |it| {
        let mut linkages = if it.is_large() { Vec::new() } else { vec![Linkage::Plain] };
        linkages.extend((it.is_large() || it.has(Dummy::Detached)).then_some(Linkage::F08));
        linkages.extend((abi == Abi::Standard && it.has(Dummy::Choice)).then_some(Linkage::Descriptors));
        (it, linkages)
    })
}

/// C's functions.
pub fn imports(chapters: &[Chapter]) -> String {
    let mut out = String::new();
    for Procedure { call, .. } in procedures(chapters) {
        let declare = |Param { ty, .. }: &Param| match ty.is_ellipsis() {
            true => "...".to_owned(),
            false => format!("_: {}", rust(ty)),
        };
        let (params, returns) = (list(call.params().map(declare)), call.value.as_ref().map_or("c_int", rust));
        let twin = call.fortran_binding.as_ref().map(|_| twin(call));
        for name in [call.name.clone(), format!("P{}", call.name)].into_iter().chain(twin) {
            out += &format!("    pub fn {name}({params}) -> {returns};\n");
        }
    }
    format!("unsafe extern \"C-unwind\" {{\n{out}}}\n")
}

fn rust(ty: &Type) -> &'static str {
    match &*ty.base {
        _ if ty.direction != Direction::Value => "Pointer",
        "int" | "bool" => "c_int",
        "Aint" => "isize",
        "Count" | "Offset" => "i64",
        "double" => "f64",
        _ if ty.is_handle() => "Word",
        _ => "Pointer",
    }
}

pub fn rust_procedures(chapters: &[Chapter], abi: Abi) -> String {
    let mut out = String::new();
    for (procedure, linkages) in all(chapters, abi) {
        for linkage in linkages {
            out.extend(["", "P"].map(|prefix| rust_procedure(procedure, linkage, prefix)));
        }
    }
    out
}

/// One that takes descriptors hands any call with a strided section to a function of its own, so that the others pay nothing
/// for that.
fn rust_procedure(procedure: Procedure<'_>, linkage: Linkage, prefix: &str) -> String {
    let mut params: Vec<_> = procedure.dummies().map(|(param, _)| (param.name.clone(), "Pointer")).collect();
    params.extend(procedure.has_ierror().then(|| ("ierror".to_owned(), "Option<&mut c_int>")));
    let of_kinds = |kinds: &'static [Dummy]| procedure.dummies().filter(|(_, dummy)| kinds.contains(dummy));
    if linkage != Linkage::Descriptors {
        let strings = of_kinds(&[Dummy::Text, Dummy::Words]);
        params.extend(strings.map(|(param, _)| (format!("{}_length", param.name), "c_int")));
    }
    let returns = procedure.call.value.as_ref().map_or(String::new(), |ty| format!(" -> {}", rust(ty)));
    let signature = format!("({}){returns}", list(params.iter().map(|(name, ty)| format!("{name}: {ty}"))));
    let body = |has_strides| {
        let (before, after) = Default::default();
        Entry { procedure, linkage, has_strides, before, after, has_copies: false }.body(prefix)
    };
    let mut strided = String::new();
    if linkage == Linkage::Descriptors {
        let tests =
            of_kinds(&[Dummy::Choice]).map(|(param, _)| format!("section::is_contiguous({})", param.name));
        strided = format!(
            "#[cold]\n    #[inline(never)]\n    unsafe extern \"C-unwind\" fn strided{signature} {{\n    {}\n    }}\n    \
             if !({}) {{ return strided({}); }}\n    ",
            body(true),
            tests.collect::<Vec<_>>().join(" && "),
            list(params.into_iter().map(|(name, _)| name)),
        );
    }
    let symbol = linkage.symbol(prefix, procedure.call);
    format!(
        "#[unsafe(no_mangle)]\nunsafe extern \"C-unwind\" fn {symbol}{signature} {{\n    {strided}{}\n}}\n\n",
        body(false)
    )
}

/// The body of a procedure, as it is being written.
struct Entry<'a> {
    procedure: Procedure<'a>,
    linkage: Linkage,
    has_strides: bool,
    /// The statements around the call. Those that read a handle come first.
    before: Vec<String>,
    after: Vec<String>,
    has_copies: bool,
}

impl Entry<'_> {
    /// Gives what C gets for an argument.
    fn convert(&mut self, param: &Param) -> Option<String> {
        let Param { name, ty } = param;
        let (call, is_output) = (self.procedure.call, ty.direction == Direction::Out);
        Some(match self.procedure.dummy(param) {
            Dummy::Absent if ty.is_ellipsis() => return None,
            Dummy::Absent => if rust(ty) == "c_int" { "0" } else { "NULL" }.to_owned(),
            Dummy::Integer(_) | Dummy::Logical if rust(ty) != "Pointer" => format!("read({name})"),
            Dummy::Integer(_) if ty.base == "index" => {
                let count = if ty.is_array { "outcount" } else { name };
                self.before.push(format!("write({count}, c::MPI_UNDEFINED);"));
                let count = if ty.is_array { "read(outcount)" } else { "1" };
                self.after.push(format!("count_from_one({name}, {count});"));
                name.clone()
            }
            Dummy::Integer(_) if ty.base == "length" => {
                self.temporary(name, format!("text::with_terminator(read({name}))"));
                self.after.push(format!("write({name}, text::without_terminator({name}_c));"));
                format!("(&raw mut {name}_c).cast()")
            }
            Dummy::Integer(_) if name.ends_with("weights") => format!("sentinels::weights({name})"),
            Dummy::Integer(_) if name.ends_with("errcodes") => format!("sentinels::errcodes({name})"),
            Dummy::Status => format!("sentinels::status({name})"),
            Dummy::Handle if ty.is_array => self.handles(param),
            Dummy::Handle => self.handle(param),
            Dummy::Choice if self.linkage == Linkage::Descriptors => self.section(param),
            Dummy::Choice => format!("sentinels::buffer({name})"),
            Dummy::Detached if self.linkage == Linkage::Plain => {
                self.temporary(name, "NULL".to_owned());
                format!("(&raw mut {name}_c).cast()")
            }
            Dummy::Detached => {
                self.after.push(format!("sentinels::name_detached({name});"));
                name.clone()
            }
            Dummy::Text if is_output => {
                self.temporary(name, "text::Room::new()".to_owned());
                self.after.push(format!("{name}_c.store({name}, {name}_length);"));
                format!("{name}_c.as_c()")
            }
            Dummy::Text => {
                let how = if call.name.ends_with("_set_name") || name == "string" {
                    "trimmed_end"
                } else {
                    "trimmed"
                };
                let text = match self.linkage {
                    Linkage::Descriptors => format!("section::characters({name})"),
                    _ => format!("({name}, {name}_length)"),
                };
                self.temporary(name, format!("text::Text::{how}({text})"));
                format!("{name}_c.as_c()")
            }
            Dummy::Words => {
                let count = if name == "argv" { "1" } else { "read(count)" };
                let how = if name == "array_of_commands" { "commands" } else { "arguments" };
                let words = format!(
                    "text::Words::{how}(({name}, {name}_length), lengths::in_root(comm_c, root, {count}))"
                );
                self.temporary(name, words);
                format!("{name}_c.{}()", if name == "argv" { "first" } else { "as_c" })
            }
            Dummy::Callback if name.ends_with("conversion_fn") => format!("callbacks::conversion({name})"),
            _ => name.clone(),
        })
    }

    fn temporary(&mut self, name: &str, value: String) {
        self.before.push(format!("let mut {name}_c = {value};"));
    }

    fn handle(&mut self, Param { name, ty }: &Param) -> String {
        let kind = ty.base.to_uppercase();
        let value = match ty.direction {
            Direction::Out => format!("Word::of(objects::{kind}, c::MPI_{kind}_NULL)"),
            _ => format!("handles::read(objects::{kind}, {name})"),
        };
        self.before.insert(0, format!("let mut {name}_c = {value};"));
        if ty.direction == Direction::Value {
            return format!("{name}_c");
        }
        // A nonblocking call may still change such a handle when its request is completed.
        if self.procedure.request().is_some() && !["Request", "Message"].contains(&&*ty.base) {
            self.has_copies = true;
            return format!("copies.handle({name}, {name}_c)");
        }
        self.after.push(format!("handles::write({name}, {name}_c);"));
        format!("(&raw mut {name}_c).cast()")
    }

    fn handles(&mut self, Param { name, ty }: &Param) -> String {
        let kind = ty.base.to_uppercase();
        let is_for_neighbours = self.procedure.call.name.contains("eighbor");
        let length = match (&ty.length, &**name) {
            (Some(length), _) if self.procedure.is_large() => format!("read::<i64>({length})"),
            (Some(length), _) => format!("read::<c_int>({length})"),
            (None, "array_of_info") => "lengths::in_root(comm_c, root, read(count))".to_owned(),
            (None, "sendtypes") if is_for_neighbours => "lengths::degrees(comm_c)[1]".to_owned(),
            (None, "recvtypes") if is_for_neighbours => "lengths::degrees(comm_c)[0]".to_owned(),
            (None, "sendtypes") if self.linkage == Linkage::Descriptors => {
                "lengths::peers(comm_c, section::start(sendbuf))".to_owned()
            }
            (None, "sendtypes") => "lengths::peers(comm_c, sentinels::buffer(sendbuf))".to_owned(),
            (None, "recvtypes") => "lengths::peers(comm_c, NULL)".to_owned(),
            _ => panic!("the length of {name} in {} is not known", self.procedure.call.name),
        };
        self.temporary(name, "handles::Words::new()".to_owned());
        self.before.push(match ty.direction {
            Direction::Out => {
                format!("handles::fill(&mut {name}_c, objects::{kind}, c::MPI_{kind}_NULL, {length});")
            }
            _ => format!("handles::read_all(&mut {name}_c, objects::{kind}, {name}, {length});"),
        });
        if ty.direction != Direction::In {
            self.after.push(format!("handles::write_all({name}, &{name}_c);"));
        }
        format!("{name}_c.as_mut_ptr().cast()")
    }

    /// A buffer that may be an array section with strides.
    fn section(&mut self, param: &Param) -> String {
        let (Procedure { call, chapter }, Param { name, ty }) = (self.procedure, param);
        let needs_only_start =
            ["_end", "_Fetch_and_op", "_Compare_and_swap", "_Get_address", "_Win_detach", "_Free_mem"];
        if !self.has_strides || needs_only_start.iter().any(|end| call.name.ends_with(end)) {
            return format!("section::start({name})");
        }
        let is_partitioned = chapter.module == "partitioned";
        let bundle = call.args.iter().find(|arg| arg[0].name == *name).expect("it starts its bundle");
        let own = bundle.last().filter(|last| last.ty.base == "Datatype" && !last.ty.is_array);
        let datatype = own.map(|own| &*own.name).or(is_partitioned.then_some("datatype"));
        let datatype = datatype.map_or("None".to_owned(), |datatype| format!("Some(&mut {datatype}_c)"));
        let access = match ty.direction {
            _ if is_partitioned || ty.base == "address" => "Lasting",
            Direction::In => "Read",
            _ => "Written",
        };
        self.has_copies = true;
        self.temporary(name, format!("copies.section({name}, Access::{access}, {datatype})"));
        format!("{name}_c")
    }

    /// The call of C's function, with what becomes of the copies.
    fn call(&self, prefix: &str, arguments: &str) -> String {
        let Procedure { call, chapter } = self.procedure;
        let name = &call.name;
        let function = if call.fortran_binding.is_some() { twin(call) } else { format!("{prefix}{name}") };
        let mut work = format!("mpi::{function}({arguments})");
        if self.linkage == Linkage::Descriptors && name.ends_with("_end") {
            return format!("copies::end_split(fh_c, {work})");
        }
        if !self.has_copies {
            return work;
        }
        let with_request = format!("MPI_R{}", name.trim_start_matches("MPI_").to_lowercase());
        if chapter.module == "one_sided" && chapter.calls.iter().any(|other| other.name == with_request) {
            let now =
                format!("copies::access_now(|request| mpi::{prefix}{with_request}({arguments}, request))");
            work = format!("if copies.has_sections() {{ {now} }} else {{ {work} }}");
        }
        let end = match self.procedure.request() {
            Some(_) => "leave_to(&mut request_c, code)",
            None if name.contains("_begin") => "leave_to_file(fh_c, code)",
            None => "end(code)",
        };
        format!("{{ let code = copies.refusal(c\"{name}\").unwrap_or_else(|| {work}); copies.{end} }}")
    }

    fn body(mut self, prefix: &str) -> String {
        let procedure = self.procedure;
        let arguments = list(procedure.call.params().filter_map(|param| self.convert(param)));
        let result = match procedure.call.value {
            Some(_) => "code",
            None if procedure.has_ierror() => "report(ierror, code);",
            None => "",
        };
        let copies = self.has_copies.then(|| "let mut copies = Copies::default();".to_owned());
        let call = format!("let code = {};", self.call(prefix, &arguments));
        [Vec::from_iter(copies), self.before, vec![call], self.after, vec![result.to_owned()]]
            .concat()
            .join("\n    ")
    }
}
