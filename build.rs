//! Compiles `proto/` with protox, so that nobody needs `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;
use protox::prost_reflect::prost_types::FileDescriptorSet;

const FILES: [&str; 11] = [
    "toolgate/v1/admin.proto",
    "toolgate/v1/approval.proto",
    "toolgate/v1/caller.proto",
    "toolgate/v1/chat.proto",
    "toolgate/v1/context.proto",
    "toolgate/v1/key.proto",
    "toolgate/v1/login.proto",
    "toolgate/v1/provider.proto",
    "toolgate/v1/secret.proto",
    "toolgate/v1/team.proto",
    "toolgate/v1/token.proto",
];

/// For what the console sends.
const FROM_JSON: &str = "#[derive(serde::Deserialize)] #[serde(default)]";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=proto/toolgate");
    println!("cargo:rerun-if-changed=proto/etcd");
    let descriptors = protox::compile(FILES, ["proto"])?;
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out_dir.join("descriptors.bin"), descriptors.encode_to_vec())?;
    fs::write(out_dir.join("field_numbers.rs"), field_numbers(&descriptors))?;
    tonic_prost_build::configure()
        .build_transport(false)
        .build_server(env::var_os("CARGO_FEATURE_GATEWAY").is_some())
        .bytes(".")
        .type_attribute(".toolgate.v1.ToolError", "#[derive(serde::Serialize)]")
        .field_attribute(
            ".toolgate.v1.ToolError.retry_after_ms",
            "#[serde(skip_serializing_if = \"Option::is_none\")]",
        )
        .field_attribute(".toolgate.v1.ToolError.mcp_error_json", "#[serde(skip)]")
        .type_attribute(".toolgate.v1.ClusterNode", "#[derive(serde::Serialize)]")
        .type_attribute(".toolgate.v1.Finding", "#[derive(serde::Serialize)]")
        .type_attribute(".toolgate.v1.ExplainToolResponse", "#[derive(serde::Serialize)]")
        .type_attribute(".toolgate.v1.AskingRule", "#[derive(serde::Serialize)]")
        .type_attribute(".toolgate.v1.BeginLoginResponse", "#[derive(serde::Serialize)]")
        .type_attribute(".toolgate.v1.FinishLoginResponse", "#[derive(serde::Serialize)]")
        .type_attribute(".toolgate.v1.BeginLoginRequest", FROM_JSON)
        .type_attribute(".toolgate.v1.FinishLoginRequest", FROM_JSON)
        .type_attribute(".toolgate.v1.ListApprovalsRequest", FROM_JSON)
        .type_attribute(".toolgate.v1.DecideApprovalRequest", FROM_JSON)
        .type_attribute(".toolgate.v1.SetSecretRequest", FROM_JSON)
        .type_attribute(".toolgate.v1.RemoveSecretRequest", FROM_JSON)
        .type_attribute(".toolgate.v1.FinishServerLoginRequest", FROM_JSON)
        .type_attribute(".toolgate.v1.ProtectedServer", "#[derive(serde::Serialize)]")
        .type_attribute(".toolgate.v1.ProtectedServer", FROM_JSON)
        .skip_debug([".toolgate.v1.CallSecrets"])
        .compile_fds(descriptors)?;
    if env::var_os("CARGO_FEATURE_GATEWAY").is_some() {
        let out_dir = out_dir.join("cluster");
        fs::create_dir_all(&out_dir)?;
        let configure = || tonic_prost_build::configure().build_transport(false).out_dir(&out_dir);
        configure()
            .build_server(false)
            .compile_fds(protox::compile(["etcd/etcd.proto"], ["proto"])?)?;
        configure()
            .extern_path(".toolgate.v1", "crate::proto::v1")
            .compile_fds(protox::compile(["toolgate/node/v1/node.proto"], ["proto"])?)?;
    }
    Ok(())
}

/// A module for each message, with a constant for each field, for code that reads or writes the wire itself.
fn field_numbers(descriptors: &FileDescriptorSet) -> String {
    let files = descriptors.file.iter().filter(|it| it.package() == "toolgate.v1");
    let modules = files.flat_map(|it| &it.message_type).map(|message| {
        let constants = message.field.iter().map(|field| {
            format!("pub const {}: u32 = {};", field.name().to_uppercase(), field.number())
        });
        format!("pub mod {} {{ {} }}\n", message.name(), String::from_iter(constants))
    });
    modules.collect()
}
