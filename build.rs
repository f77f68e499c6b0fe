//! Compiles `proto/` with protox, so that nobody needs `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

const FILES: [&str; 3] =
    ["toolgate/v1/admin.proto", "toolgate/v1/caller.proto", "toolgate/v1/provider.proto"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=proto/toolgate");
    let descriptors = protox::compile(FILES, ["proto"])?;
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out_dir.join("descriptors.bin"), descriptors.encode_to_vec())?;
    tonic_prost_build::configure()
        .build_transport(false)
        .build_server(env::var_os("CARGO_FEATURE_GATEWAY").is_some())
        .bytes(".")
        .type_attribute(".toolgate.v1.ToolError", "#[derive(serde::Serialize)]")
        .compile_fds(descriptors)?;
    Ok(())
}
