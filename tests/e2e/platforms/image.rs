//! The container image that `dist/image` builds.

use std::os::unix::fs::PermissionsExt;

use super::*;

fn make(program: &Path) -> Result<String, String> {
    printed(Command::new(in_project("dist/image")).arg(program).env("SOURCE_DATE_EPOCH", "0"), "")
}

fn shell(script: &str, folder: &Path) -> String {
    printed(Command::new("sh").args(["-ec", script]).current_dir(folder), "").unwrap()
}

/// A script replaces the static binary, which takes many minutes to build.
#[test]
fn the_image_is_a_reproducible_oci_layout_whose_digests_are_right() {
    let folder = tempfile::tempdir().unwrap();
    let (root, program) = (folder.path(), folder.path().join("program"));
    shell("printf '#!/bin/sh\\necho roadstead 0.0.0-test\\n' >program", root);
    std::fs::set_permissions(&program, std::fs::Permissions::from_mode(0o700)).unwrap();
    let [image, again] = [(); 2].map(|()| {
        let path = in_project(make(&program).unwrap().trim());
        std::fs::read(&path).inspect(|_| std::fs::remove_file(&path).unwrap()).unwrap()
    });
    assert!(image == again);
    std::fs::write(root.join("image.tar"), image).unwrap();
    shell("tar -xf image.tar", root);

    let read =
        |path: &str| serde_json::from_slice::<Value>(&std::fs::read(root.join(path)).unwrap()).unwrap();
    let blob = |descriptor: &Value| {
        let path = format!("blobs/{}", text(&descriptor["digest"]).replace(':', "/"));
        assert!(path.ends_with(&shell(&format!("sha256sum {path}"), root)[..64]));
        assert_eq!(descriptor["size"], root.join(&path).metadata().unwrap().len());
        path
    };
    let manifest = read(&blob(&read("index.json")["manifests"][0]));
    let (config, layer) = (read(&blob(&manifest["config"])), blob(&manifest["layers"][0]));
    assert_eq!(
        text(&config["rootfs"]["diff_ids"][0])[7..],
        shell(&format!("gunzip <{layer} | sha256sum"), root)[..64]
    );
    assert_eq!(config["config"]["User"], json!("65532:65532"));
    assert_eq!(config["config"]["Entrypoint"], json!(["/roadstead"]));
    assert_eq!(read("manifest.json")[0]["Layers"], json!([layer]));
    let files = shell(&format!("tar -tvf {layer} | awk '!/^d/ {{print $1, $NF}}'"), root);
    assert_eq!(
        files,
        "-rw-r--r-- LICENSE\n-rw-r--r-- etc/ssl/certs/ca-certificates.crt\n-rwxr-xr-x roadstead\n"
    );

    assert_fails(make(Path::new(ROADSTEAD)), "needs shared libraries");
}
