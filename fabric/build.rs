//! Makes the bindings to libibverbs and libfabric from this system's headers, for the features that
//! ask for them. Nothing is linked: each library is loaded when its fabric is first wanted.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "verbs")]
    bindings::verbs();
    #[cfg(feature = "ofi")]
    bindings::ofi();
}

#[cfg(any(feature = "verbs", feature = "ofi"))]
mod bindings {
    use std::path::PathBuf;

    use bindgen::{Builder, Formatter};

    fn out(name: &str) -> PathBuf {
        PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets it")).join(name)
    }

    fn builder(name: &str, headers: &[&str]) -> Builder {
        let includes: String = headers.iter().map(|header| format!("#include <{header}>\n")).collect();
        // A real file, since the wrappers of inline functions include it.
        let header = out(&format!("{name}.h"));
        std::fs::write(&header, includes).expect("the header can be written");
        Builder::default()
            .header(header.to_string_lossy())
            .formatter(Formatter::None)
            .generate_comments(false)
            .layout_tests(false)
            .derive_debug(false)
            .derive_default(true)
            .prepend_enum_name(false)
    }

    fn write(builder: Builder, name: &str, package: &str) {
        let bindings = builder.generate().unwrap_or_else(|error| {
            panic!("can't read the headers of {name}; install {package}, or leave the feature out: {error}")
        });
        bindings.write_to_file(out(&format!("{name}.rs"))).expect("the bindings can be written");
    }

    /// The functions that the library exports become the methods of one `Library`.
    fn exported(builder: Builder, functions: &str) -> Builder {
        builder.allowlist_function(functions).dynamic_library_name("Library").dynamic_link_require_all(true)
    }

    /// Its four inline functions that we use only call through a table.
    #[cfg(feature = "verbs")]
    pub fn verbs() {
        let functions = "ibv_(get_device_list|free_device_list|get_device_name|(open|close|query)_device\
            |query_(port|pkey)|(de)?alloc_pd|reg_mr_iova2|dereg_mr|(create|destroy)_(comp_channel|cq|srq|qp)|modify_qp\
            |(get|ack)_(cq|async)_events?|wc_status_str|event_type_str)|_ibv_query_gid_ex";
        let builder = exported(builder("verbs", &["infiniband/verbs.h"]), functions)
            .allowlist_type("ibv_(access_flags|qp_attr_mask|send_flags|gid_type|port_attr)")
            .allowlist_var("IBV_LINK_LAYER_.*");
        write(builder, "verbs", "libibverbs-dev");
    }

    /// Nearly all of its calls are inline, so they are compiled into functions that Rust can call.
    #[cfg(feature = "ofi")]
    pub fn ofi() {
        const HEADERS: [&str; 6] = [
            "rdma/fabric.h",
            "rdma/fi_cm.h",
            "rdma/fi_domain.h",
            "rdma/fi_endpoint.h",
            "rdma/fi_errno.h",
            "rdma/fi_rma.h",
        ];
        let inline = "fi_(close|control|domain|endpoint|ep_bind|enable|get(name|opt)|av_open|av_insert|cq_open\
            |cq_read|cq_readerr|cq_strerror|trywait|mr_(reg|desc|key|bind|enable)|recv|(send|read|write)msg)";
        let calls = builder("ofi", &HEADERS)
            .allowlist_function(inline)
            .allowlist_type("fi_(info|context2|cq_msg_entry)")
            .allowlist_var("FI_.*")
            .wrap_static_fns(true)
            .wrap_static_fns_path(out("ofi"));
        write(calls, "ofi", "libfabric-dev");
        let library =
            exported(builder("ofi_library", &HEADERS), "fi_(version|(get|free|dup)info|fabric|strerror)");
        write(library.allowlist_recursively(false), "ofi_library", "libfabric-dev");
        cc::Build::new().file(out("ofi.c")).warnings(false).opt_level(2).compile("ofi");
    }
}
