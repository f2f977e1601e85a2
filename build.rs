//! Compiles `proto/` without a system protoc.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

use protox::prost_reflect::prost_types::field_descriptor_proto::Type;
use protox::prost_reflect::prost_types::{DescriptorProto, FileDescriptorSet};

/// Envoy sends invalid UTF-8 in these string fields, and a decoding error would let the request through.
const RAW_FIELDS: [(&str, &str); 3] =
    [("Entry", "key"), ("Entry", "value"), ("RateLimitRequest", "domain")];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=proto");
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);

    // Reflection and JSON keep the fields as strings, or grpcurl would demand base64.
    let mut service = protox::Compiler::new(["proto"])?;
    service.include_imports(true).include_source_info(true);
    service.open_file("envoy/service/ratelimit/v3/rls.proto")?;
    fs::write(out_dir.join("rls.bin"), service.encode_file_descriptor_set())?;

    let mut files: FileDescriptorSet = protox::compile(files_under("proto".as_ref())?, ["proto"])?;
    for file in &mut files.file {
        file.message_type.iter_mut().for_each(use_raw_fields);
    }
    tonic_prost_build::configure()
        .bytes(".")
        .build_transport(false)
        .build_server(false)
        .include_file("packages.rs")
        .compile_fds(files)?;

    // The server is generated apart from the messages, because its codec lies in a higher layer.
    fs::create_dir_all(out_dir.join("server"))?;
    tonic_prost_build::configure()
        .out_dir(out_dir.join("server"))
        .extern_path(".envoy", "crate::proto::envoy")
        .codec_path("crate::server::grpc::codec::Codec")
        .build_transport(false)
        .build_client(false)
        .compile_fds(service.file_descriptor_set())?;
    Ok(())
}

fn files_under(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            files.extend(files_under(&path)?);
        } else {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

fn use_raw_fields(message: &mut DescriptorProto) {
    let name = message.name().to_owned();
    for field in &mut message.field {
        if RAW_FIELDS.contains(&(&name, field.name())) {
            field.set_type(Type::Bytes);
        }
    }
    message.nested_type.iter_mut().for_each(use_raw_fields);
}
