//! `docs/calls.md` says what the table of calls says.

use std::{env, fs};

#[test]
fn the_page_of_calls_is_in_step_with_the_table() {
    let page = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/calls.md");
    let generated = include_str!(concat!(env!("OUT_DIR"), "/calls.md"));
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(page, generated).unwrap();
    }
    assert!(fs::read_to_string(page).unwrap() == generated, "run this test with UPDATE_DOCS=1");
}
