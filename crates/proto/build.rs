/// The protobuf messages that the public API serializes directly as JSON.
const PUBLIC_MESSAGES: [&str; 13] = [
    "AuditEntry",
    "Channel",
    "Contact",
    "ContactPolicy",
    "ContactRequest",
    "Entry",
    "GuestToken",
    "Member",
    "Queue",
    "Top",
    "TopRow",
    "Traffic",
    "TrafficRow",
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=../../proto");
    let files = ["artifacts", "directory", "identity", "router"].map(|service| format!("hub/v1/{service}.proto"));
    let mut builder = tonic_prost_build::configure()
        .bytes(".")
        .codec_path("crate::codec::Codec")
        .skip_debug([
            ".hub.v1.Credential",
            ".hub.v1.PasswordRequest",
            ".hub.v1.RegisterRequest",
            ".hub.v1.RemoteServer",
            ".hub.v1.TaskToken",
            ".hub.v1.RemoteAgent",
            ".hub.v1.RemoteAgents",
            ".hub.v1.OptionalRemoteServer",
            ".hub.v1.SetRemoteServerRequest",
        ])
        .field_attribute(".hub.v1.TopRow.tenant", "#[serde(skip)]")
        .field_attribute(".hub.v1.TopRow.agent_id", r#"#[serde(skip_serializing_if = "Option::is_none")]"#)
        .field_attribute(".hub.v1.GuestToken.token", r#"#[serde(skip_serializing_if = "Option::is_none")]"#);
    for name in PUBLIC_MESSAGES {
        let serde_attributes =
            r#"#[derive(serde::Serialize, schemars::JsonSchema)] #[serde(rename_all = "camelCase")]"#;
        builder = builder.type_attribute(format!(".hub.v1.{name}"), serde_attributes);
    }
    Ok(builder.compile_fds(protox::compile(files, ["../../proto"])?)?)
}
