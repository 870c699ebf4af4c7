//! Writes a program that calls every procedure of one of Fortran's three forms, and the C functions that it is linked with.
//!
//! Those take the place of the library's. Each checks what it is given and stores known results, which the program checks.
//! An argument's values come from its place in the call.

use crate::generate::calls::{Chapter, Param};
use crate::generate::fortran::{Dummy, Procedure, procedures, twin};
use crate::generate::types::Direction;

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Include,
    Module,
    F08,
}

/// What each C function returns.
const CODE: usize = 42;
/// A wide integer has this added.
const HIGH: u64 = 1 << 40;

/// One argument, on both sides.
#[derive(Default)]
struct Trial {
    /// Its type and its shape in Fortran, where it is a variable.
    declared: Option<(String, &'static str)>,
    /// Its value before the call; or, if it is no variable, the argument itself.
    given: Option<String>,
    /// What must hold in C, and what C then does.
    c_claim: Option<String>,
    c_store: Option<String>,
    /// What must hold afterwards.
    claim: Option<String>,
}

fn trial(
    procedure: Procedure<'_>,
    place: usize,
    Param { name, ty }: &Param,
    dummy: Dummy,
    form: Form,
) -> Trial {
    let (variable, is_f08) = (format!("a{place}"), form == Form::F08);
    let (is_given, is_stored) =
        (ty.direction != Direction::Out, matches!(ty.direction, Direction::Out | Direction::InOut));
    let in_c = if ty.direction == Direction::Value { name.clone() } else { format!("*{name}") };
    let (shape, first) = if ty.is_array { ("(32)", "(1)") } else { ("", "") };
    let number = |declared: String, [given, stored]: [u64; 2], cast: &str, field: &str| Trial {
        given: is_given.then(|| {
            if field.is_empty() { format!("{given}_8") } else { format!("MPI_{}({given})", ty.base) }
        }),
        declared: Some((declared, shape)),
        c_claim: is_given.then(|| format!("{in_c} == {cast}{given}")),
        c_store: is_stored.then(|| format!("{in_c} = {cast}{stored}")),
        claim: is_stored.then(|| format!("{variable}{first}{field} == {stored}_8")),
    };
    let values = |base: u64| [base + 1 + place as u64, base + 100 + place as u64];
    let text = |declared: &str, shape| Some((declared.to_owned(), shape));
    let claimed = |given: &str, claim: String| Trial {
        given: Some(given.to_owned()),
        c_claim: Some(claim),
        ..Trial::default()
    };
    match dummy {
        Dummy::Integer(_) if name == "root" => claimed("0", "root == 0".to_owned()),
        Dummy::Integer(_) if name == "outcount" && is_stored => number("integer".to_owned(), [0, 1], "", ""),
        Dummy::Integer(kind) if ty.base == "address" => {
            let (c_type, base) = if kind.is_some() { ("MPI_Aint", HIGH) } else { ("int", 0) };
            let [given, stored] = values(base);
            Trial {
                c_claim: is_given.then(|| format!("*({c_type} *){name} == {given}")),
                c_store: is_stored.then(|| format!("*({c_type} *){name} = {stored}")),
                ..number(format!("integer(kind={})", kind.unwrap_or("4")), [given, stored], "", "")
            }
        }
        Dummy::Integer(None) => {
            let (plain, [given, stored]) = (number("integer".to_owned(), values(0), "", ""), values(0));
            match &*ty.base {
                "index" => Trial { c_store: Some(format!("{in_c} = {}", stored - 1)), ..plain },
                "length" => Trial {
                    c_claim: Some(format!("{in_c} == {}", given + 1)),
                    c_store: Some(format!("{in_c} = {}", stored + 1)),
                    ..plain
                },
                _ => plain,
            }
        }
        // Some are the lengths of arrays of handles.
        Dummy::Integer(Some(kind)) => {
            let is_length = procedure.call.params().any(|other| other.ty.length.as_ref() == Some(name));
            number(format!("integer(kind={kind})"), values(if is_length { 0 } else { HIGH }), "", "")
        }
        Dummy::Logical => {
            let in_c = if ty.base == "void" { format!("*(int *){name}") } else { in_c.clone() };
            Trial {
                declared: text("logical", shape),
                given: Some(if is_given { ".true." } else { ".false." }.to_owned()),
                c_claim: is_given.then(|| in_c.clone()),
                c_store: is_stored.then(|| format!("{in_c} = 1")),
                claim: Some(format!("{variable}{first}")),
            }
        }
        // The lengths of some arrays come from the communicator.
        Dummy::Handle if name == "comm" && ty.direction == Direction::Value => {
            claimed("MPI_COMM_SELF", "comm == MPI_COMM_SELF".to_owned())
        }
        Dummy::Handle => {
            let (declared, field) = if is_f08 {
                (format!("type(MPI_{})", ty.base), "%MPI_VAL")
            } else {
                ("integer".to_owned(), "")
            };
            let handle = number(declared, values(5000), &format!("(MPI_{})", ty.base), field);
            // That communicator has no neighbours.
            if procedure.call.name.contains("eighbor_alltoallw") {
                Trial { c_claim: None, ..handle }
            } else {
                handle
            }
        }
        Dummy::Status | Dummy::TypedStatus | Dummy::StatusArray => {
            let is_typed = dummy == Dummy::TypedStatus || dummy == Dummy::Status && is_f08;
            let is_array = dummy == Dummy::Status && ty.is_array;
            let (declared, tag) = match (is_typed && form != Form::Include, is_array) {
                (true, true) => (text("type(MPI_Status)", "(32)"), "(1)%MPI_TAG"),
                (true, false) => (text("type(MPI_Status)", ""), "%MPI_TAG"),
                (false, true) => (text("integer", "(MPI_STATUS_SIZE, 32)"), "(MPI_TAG, 1)"),
                (false, false) => (text("integer", "(MPI_STATUS_SIZE)"), "(MPI_TAG)"),
            };
            let in_c = format!("((MPI_Status *){name})->MPI_TAG");
            Trial {
                declared,
                given: Some(format!("{tag} = 7")),
                c_claim: is_given.then(|| format!("{in_c} == 7")),
                c_store: is_stored.then(|| format!("{in_c} = 8")),
                claim: is_stored.then(|| format!("{variable}{tag} == 8")),
            }
        }
        Dummy::Choice => Trial {
            declared: text("integer", "(4)"),
            given: Some(place.to_string()),
            c_claim: Some(format!("((int *){name})[3] == {place}")),
            c_store: is_stored.then(|| format!("((int *){name})[3] = -1")),
            claim: is_stored.then(|| format!("{variable}(4) == -1")),
        },
        Dummy::Allocated | Dummy::Detached => Trial {
            declared: text(if is_f08 { "type(C_PTR)" } else { "integer(kind=8)" }, ""),
            given: Some(format!("transfer(0_8, {variable})")),
            c_store: Some(format!("*(void **){name} = (void *)4096")),
            claim: Some(format!(
                "transfer({variable}, 0_8) == {}",
                if is_f08 || dummy == Dummy::Allocated { 4096 } else { 0 }
            )),
            c_claim: None,
        },
        Dummy::Text if is_given => {
            claimed(&format!("'text {place}  '"), format!("!strcmp({name}, \"text {place}\")"))
        }
        Dummy::Text => Trial {
            declared: text("character(len=12)", ""),
            given: Some("repeat('x', 12)".to_owned()),
            c_store: Some(format!("strcpy({name}, \"out {place}\")")),
            claim: Some(format!("{variable} == 'out {place}'")),
            c_claim: None,
        },
        Dummy::Words if name == "array_of_argv" => claimed(
            "reshape([' a ', '   '], [1, 2])",
            format!("!strcmp({name}[0][0], \"a\") && !{name}[0][1]"),
        ),
        Dummy::Words => claimed("[' a ', '   ']", format!("!strcmp({name}[0], \"a\")")),
        Dummy::Triples => Trial {
            declared: text("integer", "(3, 32)"),
            given: Some("9".to_owned()),
            c_claim: Some(format!("{name}[1][2] == 9")),
            ..Trial::default()
        },
        Dummy::Callback => {
            claimed(&format!("some_{}", ty.base), format!("(void *){name} == (void *)callback"))
        }
        Dummy::Absent => unreachable!("it is no argument"),
    }
}

fn trials<'a>(procedure: Procedure<'a>, form: Form) -> impl Iterator<Item = (&'a Param, Trial)> {
    let dummies = procedure.dummies().enumerate();
    dummies.map(move |(place, (param, dummy))| (param, trial(procedure, place, param, dummy, form)))
}

/// Each procedure of the form, under both of its names.
pub fn called(chapters: &[Chapter], form: Form) -> impl Iterator<Item = (Procedure<'_>, &'static str)> {
    let has = move |it: &Procedure<'_>| {
        if form == Form::F08 { !it.is_of_mpi_1() && it.generic().is_some() } else { !it.is_large() }
    };
    procedures(chapters).filter(has).flat_map(|it| [(it, ""), (it, "P")])
}

/// The C function that a procedure is to call.
fn function(procedure: Procedure<'_>, prefix: &str) -> String {
    let call = procedure.call;
    if call.fortran_binding.is_some() { twin(call) } else { format!("{prefix}{}", call.name) }
}

pub fn c_functions(chapters: &[Chapter]) -> String {
    let mut out = include_str!("every_call.h").to_owned();
    for (procedure, prefix) in procedures(chapters).flat_map(|it| [(it, ""), (it, "P")]) {
        let (call, name) = (procedure.call, function(procedure, prefix));
        if prefix == "P" && call.fortran_binding.is_some() {
            continue;
        }
        let params: Vec<_> = call.params().map(|param| param.ty.c(&param.name)).collect();
        let (mut claims, mut stores) = (String::new(), String::new());
        for (_, Trial { c_claim, c_store, .. }) in trials(procedure, Form::F08) {
            claims.extend(c_claim.map(|claim| format!("    CHECK({claim});\n")));
            stores.extend(c_store.map(|store| format!("    {store};\n")));
        }
        let head = format!("{name}({})", params.join(", "));
        let head = call.value.as_ref().map_or_else(|| format!("int {head}"), |ty| ty.c(&head));
        out += &format!("{head}\n{{\n    latest = __func__;\n{claims}{stores}    return {CODE};\n}}\n");
    }
    out
}

pub fn program(chapters: &[Chapter], form: Form) -> String {
    let mut callbacks = std::collections::BTreeSet::new();
    let (mut calls, mut routines) = (String::new(), String::new());
    for (number, (procedure, prefix)) in called(chapters, form).enumerate() {
        let (mut declarations, mut before, mut after) = (String::new(), String::new(), String::new());
        let mut arguments = Vec::new();
        for (place, (param, Trial { declared, given, claim, .. })) in trials(procedure, form).enumerate() {
            let mut argument = format!("a{place}");
            match (declared, given) {
                (None, given) => argument = given.expect("it is a constant"),
                (Some((ty, shape)), given) => {
                    declarations += &format!("{ty} :: a{place}{shape}\n");
                    let assign =
                        |value: String| if value.contains(" = ") { value } else { format!(" = {value}") };
                    before.extend(given.map(|value| format!("a{place}{}\n", assign(value))));
                }
            }
            callbacks.extend(param.ty.is_callback().then_some(&param.ty.base));
            after.extend(claim.map(|claim| {
                format!("if (.not. ({claim})) error stop '{}: {}'\n", procedure.call.name, param.name)
            }));
            arguments.push(if form == Form::Include {
                argument
            } else {
                format!("{}={argument}", param.name)
            });
        }
        arguments.extend(procedure.has_ierror().then(|| "code".to_owned()));
        if form != Form::Include {
            arguments.iter_mut().filter(|it| *it == "code").for_each(|it| *it = "ierror=code".to_owned());
            arguments.reverse();
        }
        let name =
            if form == Form::F08 { procedure.generic().expect("it has one") } else { &procedure.call.name };
        let start = if procedure.call.value.is_some() { "code = int(" } else { "call " };
        let end = if procedure.call.value.is_some() { ")" } else { "" };
        let code = if procedure.call.name == "MPI_Pcontrol" { CODE } else { 0 };
        calls += &format!("call trial{number}\n");
        routines += &format!(
            "subroutine trial{number}\n{declarations}{before}code = {code}\n{start}{prefix}{name}({}){end}\n\
             if (code /= {CODE}) error stop '{name}: ierror'\n{after}call expect('{}' // char(0))\nend subroutine\n",
            arguments.join(", &\n"),
            function(procedure, prefix),
        );
    }
    let declare = |base: &&String| match form {
        Form::F08 => format!("procedure(MPI_{base}), pointer :: some_{base}\n"),
        _ => format!("procedure(), pointer :: some_{base}\n"),
    };
    let aim = |base: &&String| format!("call c_f_procpointer(callback_address(), some_{base})\n");
    let (uses, includes) = match form {
        Form::Include => ("", "include 'mpif.h'\n"),
        Form::Module => ("use mpi\n", ""),
        Form::F08 => ("use mpi_f08\n", ""),
    };
    format!(
        "program every_call\nuse iso_c_binding\n{uses}implicit none\n{includes}interface\n\
         subroutine expect(name) bind(C)\ncharacter :: name(*)\nend subroutine\n\
         function callback_address() bind(C)\nimport\ntype(C_FUNPTR) :: callback_address\nend function\nend interface\n\
         integer :: code\n{}{}{calls}contains\n{routines}end program\n",
        callbacks.iter().map(declare).collect::<String>(),
        callbacks.iter().map(aim).collect::<String>(),
    )
}
