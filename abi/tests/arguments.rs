//! Every call is tried with each of its arguments wrong in turn, and must return that mistake's class.
//!
//! The trials are written from the table of calls. `arguments/trials.h` has the sound values that the
//! other arguments get.

mod common;
#[allow(dead_code)]
#[path = "../generate/mod.rs"]
mod generate;

use std::fs;
use std::path::Path;

use common::{compile, output, scratch, tool};
use generate::Abi;
use generate::calls::{self, Call, Param};
use generate::types::{Direction, HANDLES};

/// Calls that take any value, or that a job can make only once.
const EXEMPT: [&str; 4] = ["MPI_Abort", "MPI_Init", "MPI_Init_thread", "MPI_Pcontrol"];

/// Integers that are ranks in a communicator of one.
const RANKS: [&str; 7] = ["dest", "source", "rank", "target_rank", "local_leader", "remote_leader", "root"];

fn is_array(call: &Call, param: &Param) -> bool {
    let unsized_arrays = ["array_of_errcodes", "sourceweights", "destweights"];
    param.ty.length.is_some() || param.ty.direction == Direction::In || {
        call.name.contains("Dist_graph_neighbors") && unsized_arrays.contains(&&*param.name)
            || call.name.contains("spawn") && param.name == "array_of_errcodes"
    }
}

/// A value that the call accepts.
fn sound(call: &Call, param: &Param) -> String {
    let (name, base) = (&*param.name, &*param.ty.base);
    let is = |part: &str| call.name.contains(part);
    let value = match (base, param.ty.direction) {
        ("Comm", Direction::Value) if is("Graph") => "graph",
        ("Win", Direction::Value) if is("_attach") || is("_detach") => "dynamic",
        ("Op", Direction::Value) => "MPI_SUM",
        (_, Direction::Value) if HANDLES.contains(&base) => return format!("a_{base}"),
        ("Datatype", Direction::In) => "types",
        ("Request", _) if param.ty.length.is_some() => "requests",
        (_, Direction::InOut) if HANDLES.contains(&base) => return format!("&(MPI_{base}){{a_{base}}}"),
        ("void", Direction::In) | ("address" | "strings", Direction::Value) => "(void *)zeros",
        ("string", _) => "\"external32\"",
        (_, Direction::Value) if base.contains("_function") => return format!("(MPI_{base} *)never"),
        (_, Direction::Value) => match name {
            "source" => "MPI_PROC_NULL",
            "lock_type" => "MPI_LOCK_SHARED",
            "order" => "MPI_ORDER_C",
            "split_type" => "MPI_COMM_TYPE_SHARED",
            "typeclass" => "MPI_TYPECLASS_INTEGER",
            "whence" => "MPI_SEEK_SET",
            "amode" => "MPI_MODE_RDWR",
            "type_keyval" => "type_key",
            "win_keyval" => "win_key",
            "keyval" | "comm_keyval" => "comm_key",
            "insize" | "outsize" => "64",
            "assert" | "direction" | "disp" | "target_disp" | "partition" => "0",
            _ if RANKS.contains(&name) => "0",
            _ => "1",
        },
        _ if name == "buflen" || name == "pset_len" => "&(int){64}",
        _ if name == "array_of_distribs" => "INTS(MPI_DISTRIBUTE_BLOCK)",
        (_, Direction::In) if name.contains("counts") || name.contains("sizes") || name == "dims" => {
            return format!("({}[]){{1, 1}}", param.ty.c("").trim_end_matches('*'));
        }
        (_, Direction::In) => "(void *)zeros",
        _ => "(void *)room",
    };
    value.to_owned()
}

/// Each wrong value of an argument, with its class.
fn mistakes(call: &Call, param: &Param) -> Vec<(String, String)> {
    let (name, base, direction) = (&*param.name, &*param.ty.base, param.ty.direction);
    let is = |part: &str| call.name.contains(part);
    let all = |values: &[&str], class: &str| {
        values.iter().map(|value| (value.to_string(), format!("MPI_ERR_{class}"))).collect::<Vec<_>>()
    };
    match (base, direction) {
        (_, Direction::Value | Direction::InOut) if HANDLES.contains(&base) && param.ty.length.is_none() => {
            let class = match base {
                "Datatype" => "TYPE".to_owned(),
                "Message" => "REQUEST".to_owned(),
                _ => base.to_uppercase(),
            };
            let null_is_sound = is("get_name")
                || base == "Info" && !is("MPI_Info_")
                || base == "File" && is("errhandler")
                || base == "Request" && ["Wait", "Test", "get_status", "Parrived"].into_iter().any(is);
            let other = if base == "Group" { "a_Comm" } else { "a_Group" };
            let mut values = vec![format!("(MPI_{base}){other}"), format!("(MPI_{base})room")];
            values.extend((!null_is_sound).then(|| format!("MPI_{}_NULL", base.to_uppercase())));
            if direction == Direction::InOut {
                values.iter_mut().for_each(|value| *value = format!("&(MPI_{base}){{{value}}}"));
            }
            let mut found = all(&Vec::from_iter(values.iter().map(String::as_str)), &class);
            found.extend(all(if direction == Direction::InOut { &["NULL"] } else { &[] }, "ARG"));
            found
        }
        ("Datatype", Direction::In) => {
            all(&["(MPI_Datatype[]){MPI_DATATYPE_NULL, MPI_DATATYPE_NULL}"], "TYPE")
        }
        ("Request", _) if param.ty.length.is_some() => {
            all(&["(MPI_Request[]){(MPI_Request)a_Comm}"], "REQUEST")
        }
        ("void", _) if is("_end") || is("Get_address") || is("Win_detach") || is("Abi_") => Vec::new(),
        // Rank 0 gets no result.
        ("void", Direction::Out) if is("xscan") => Vec::new(),
        ("void", _) => all(&["NULL"], "BUFFER"),
        ("Status", Direction::Out) | ("address" | "strings" | "...", Direction::Value) => Vec::new(),
        (_, Direction::In) if name.contains("counts") => {
            let negative = format!("({}[]){{-1, -1}}", param.ty.c("").trim_end_matches('*'));
            [all(&[&negative], "COUNT"), all(&["NULL"], "ARG")].concat()
        }
        ("string", _) => all(&["NULL"], "ARG"),
        (_, Direction::Value) => match name {
            "root" => all(&["1", "-9"], "ROOT"),
            // A status holds any numbers, and a nonblocking open reports in its request.
            _ if is("Status_set_source") || is("Status_set_tag") || is("File_iopen") => Vec::new(),
            // The rank of a checkpoint's part is of no communicator that the call takes.
            "rank" if is("Checkpoint") => all(&["-9"], "RANK"),
            _ if RANKS.contains(&name) => all(&["1", "-9"], "RANK"),
            "tag" | "sendtag" | "recvtag" => all(&["-9"], "TAG"),
            _ if name.contains("count") => all(&["-1"], "COUNT"),
            _ if name.ends_with("keyval") => all(&["MPI_KEYVAL_INVALID", "12345"], "KEYVAL"),
            "lock_type" => all(&["0"], "LOCKTYPE"),
            "assert" => all(&["1"], "ASSERT"),
            "amode" => all(&["0"], "AMODE"),
            "disp_unit" => all(&["0", "-1"], "DISP"),
            "ndims" | "direction" => all(&["-1"], "DIMS"),
            "order" | "split_type" | "typeclass" | "whence" | "color" | "n" | "offset" | "partitions"
            | "blocklength" => all(&["-9"], "ARG"),
            _ => Vec::new(),
        },
        // Whether these are needed depends on the other arguments.
        _ if direction != Direction::In && is_array(call, param) && param.ty.length.is_none() => Vec::new(),
        _ if param.ty.length.is_none()
            && (direction == Direction::In && base != "Status" && !name.contains("displs")) =>
        {
            Vec::new()
        }
        _ => all(&["NULL"], "ARG"),
    }
}

#[test]
fn each_wrong_argument_of_each_call_gives_its_class() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut trials = String::new();
    for call in calls::read(&root.join("calls"), Abi::Standard).iter().flat_map(|chapter| &chapter.calls) {
        let returns_a_class = call.value.is_none() && !call.name.starts_with("MPI_T_");
        if !returns_a_class
            || call.name.starts_with("MPI_Status_") && call.name.contains('2')
            || EXEMPT.contains(&&*call.name)
        {
            continue;
        }
        for (index, param) in call.params().enumerate() {
            for (wrong, class) in mistakes(call, param) {
                let mut values: Vec<_> = call.params().map(|param| sound(call, param)).collect();
                values[index] = wrong;
                trials += &format!("TRY({}({}), {class});\n", call.name, values.join(", "));
            }
        }
    }
    let source = scratch("source").join("arguments.c");
    let header = root.join("tests/arguments/trials.h");
    fs::write(&source, format!("#include {header:?}\nvoid try_all(void)\n{{\n{trials}}}\n")).unwrap();
    let said =
        output(tool("mpiexec").args(["-n", "1"]).arg(compile(&source)).current_dir(source.parent().unwrap()));
    assert_eq!(said, format!("{} trials\n", trials.lines().count()));
}
