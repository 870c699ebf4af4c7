//! Which fabric a job gets, and what it is told when it can't have the one that it asks for.

use std::process::Command;

/// With neither a libfabric provider nor a verbs device to be had. Returns success, and all output.
fn without_devices(words: &[&str], variable: Option<&str>) -> (bool, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_outrigger"));
    command.args(words).env("FI_PROVIDER", "nonesuch").env("OUTRIGGER_VERBS_DEVICE", "nonesuch");
    let output = command
        .env_remove("OUTRIGGER_FABRIC")
        .envs(variable.map(|value| ("OUTRIGGER_FABRIC", value)))
        .output()
        .unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn a_missing_fabric_is_an_error() {
    for fabric in ["ofi", "verbs"] {
        let by_flag =
            without_devices(&["run", "-n", "2", "--nodes", "2", "--fabric", fabric, "echo", "ran"], None);
        let by_variable =
            without_devices(&["run", "-n", "2", "--nodes", "2", "echo", "ran"], Some(&fabric.to_uppercase()));
        for (is_well, text) in [by_flag, by_variable] {
            assert!(
                !is_well && text.contains(&format!("{fabric} can't be used: ")) && !text.contains("ran\n"),
                "{text}"
            );
        }
        assert!(!without_devices(&["info", "--fabric", fabric], None).0);
    }
}

#[test]
fn info_tells_why_a_fabric_is_not_used() {
    let (is_well, text) = without_devices(&["info"], None);
    assert!(
        is_well && text.contains("verbs  unusable  ") && text.contains("a job would use tcp, since "),
        "{text}"
    );
    let cause = if cfg!(feature = "ofi") {
        "no provider that FI_PROVIDER=nonesuch"
    } else {
        "this program was built without"
    };
    assert!(text.contains(&format!("ofi    unusable  {cause}")), "{text}");
}

#[test]
fn the_program_starts_without_the_libraries_of_fabrics() {
    let needed = Command::new("ldd").arg(env!("CARGO_BIN_EXE_outrigger")).output().unwrap().stdout;
    let needed = String::from_utf8(needed).unwrap();
    assert!(
        needed.contains("libc.so") && !needed.contains("verbs") && !needed.contains("fabric"),
        "{needed}"
    );
}

#[cfg(feature = "ofi")]
#[test]
fn ranks_inherit_no_descriptor_of_a_provider() {
    let [on_tcp, on_ofi] = ["tcp", "ofi"].map(|fabric| {
        let job = ["run", "-n", "2", "--nodes", "2", "--fabric", fabric, "ls", "/proc/self/fd"];
        let output = Command::new(env!("CARGO_BIN_EXE_outrigger")).args(job).output().unwrap();
        assert!(output.status.success());
        String::from_utf8(output.stdout).unwrap().lines().count()
    });
    assert_eq!(on_ofi, on_tcp);
}
