//! Downloads the releases of Kubernetes and etcd, and checks each file against its published SHA-256.

use std::error::Error;
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use ring::digest::{SHA256, digest};
use roadstead_client::crypto_provider;
use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig};

use super::tools::{KUBERNETES_PROGRAMS, KUBERNETES_VERSION};

const ETCD_VERSION: &str = "3.6.5";
/// The most bytes to download for one file. It is several times the size of the largest.
const SIZE_LIMIT: u64 = 512 << 20;

type Fallible<T> = Result<T, Box<dyn Error>>;

pub struct Releases {
    agent: Agent,
    /// The URLs of the folders that hold the files.
    kubernetes: String,
    etcd: String,
    /// The name of etcd's archive, and of the folder in it.
    etcd_bundle: String,
}

impl Releases {
    pub fn official() -> Result<Self, String> {
        let arch = match (std::env::consts::OS, std::env::consts::ARCH) {
            ("linux", "x86_64") => "amd64",
            ("linux", "aarch64") => "arm64",
            (os, arch) => return Err(format!("Kubernetes publishes no servers for {os} on {arch}")),
        };
        let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
        let tls = tls.unversioned_rustls_crypto_provider(crypto_provider());
        let timeout = Some(Duration::from_secs(30));
        let config = Agent::config_builder().https_only(true).tls_config(tls.build());
        Ok(Self {
            agent: config.timeout_connect(timeout).timeout_recv_response(timeout).build().into(),
            kubernetes: format!("https://dl.k8s.io/release/v{KUBERNETES_VERSION}/bin/linux/{arch}"),
            etcd: format!("https://github.com/etcd-io/etcd/releases/download/v{ETCD_VERSION}"),
            etcd_bundle: format!("etcd-v{ETCD_VERSION}-linux-{arch}"),
        })
    }

    pub fn download(&self, folder: &Path) -> Result<(), String> {
        for program in KUBERNETES_PROGRAMS {
            let url = format!("{}/{program}", self.kubernetes);
            let bytes = self.fetch_verified(&url, &format!("{url}.sha256"));
            let saved = bytes.and_then(|bytes| save(folder, program, &bytes[..]));
            saved.map_err(|error| format!("{url}: {error}"))?;
        }
        let url = format!("{}/{}.tar.gz", self.etcd, self.etcd_bundle);
        let archive = self.fetch_verified(&url, &format!("{}/SHA256SUMS", self.etcd));
        let saved = archive.and_then(|archive| self.unpack_etcd(&archive, folder));
        saved.map_err(|error| format!("{url}: {error}"))
    }

    /// Downloads and checks a file. The file of checksums has one sum alone, or a sum and a file name on each line.
    fn fetch_verified(&self, url: &str, sums_url: &str) -> Fallible<Vec<u8>> {
        let name = url.rsplit('/').next().unwrap_or(url);
        let sums = self.agent.get(sums_url).call()?.body_mut().read_to_string()?;
        let published = sums.lines().find_map(|line| {
            let mut words = line.split_whitespace();
            words.next().filter(|_| words.next().is_none_or(|file| file == name))
        });
        let published = published.ok_or("no checksum is published for it")?;
        let bytes = self.fetch(url, name)?;
        if !sha256(&bytes).eq_ignore_ascii_case(published) {
            return Err("it does not match its published checksum".into());
        }
        Ok(bytes)
    }

    fn fetch(&self, url: &str, name: &str) -> Fallible<Vec<u8>> {
        let body = self.agent.get(url).call()?.into_body();
        let bar = body.content_length().map_or_else(ProgressBar::no_length, ProgressBar::new);
        bar.set_message(name.to_owned());
        bar.set_style(ProgressStyle::with_template("{msg:32} {wide_bar} {bytes}/{total_bytes}")?);
        let mut bytes = Vec::new();
        bar.wrap_read(body.into_reader()).take(SIZE_LIMIT).read_to_end(&mut bytes)?;
        bar.finish();
        Ok(bytes)
    }

    fn unpack_etcd(&self, archive: &[u8], folder: &Path) -> Fallible<()> {
        let wanted = Path::new(&self.etcd_bundle).join("etcd");
        for entry in tar::Archive::new(flate2::read::GzDecoder::new(archive)).entries()? {
            let entry = entry?;
            if entry.path()? == wanted {
                return save(folder, "etcd", entry);
            }
        }
        Err("the archive has no etcd in it".into())
    }
}

fn sha256(bytes: &[u8]) -> String {
    digest(&SHA256, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

fn save(folder: &Path, name: &str, mut program: impl Read) -> Fallible<()> {
    fs::create_dir_all(folder)?;
    let mut file = File::create(folder.join(name))?;
    io::copy(&mut program, &mut file)?;
    Ok(file.set_permissions(Permissions::from_mode(0o755))?)
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;

    fn published() -> HashMap<String, Vec<u8>> {
        let mut archive =
            tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
        for name in ["etcdctl", "etcd"] {
            let mut header = tar::Header::new_gnu();
            header.set_size(name.len() as u64);
            archive.append_data(&mut header, format!("bundle/{name}"), name.as_bytes()).unwrap();
        }
        let archive = archive.into_inner().unwrap().finish().unwrap();
        let sums = format!("{}  other.zip\n{}  bundle.tar.gz\n", sha256(b""), sha256(&archive));
        let mut files =
            HashMap::from([("/SHA256SUMS".into(), sums.into_bytes()), ("/bundle.tar.gz".into(), archive)]);
        for program in KUBERNETES_PROGRAMS {
            files.insert(format!("/{program}"), program.into());
            files.insert(format!("/{program}.sha256"), sha256(program.as_bytes()).into());
        }
        files
    }

    fn serving(files: HashMap<String, Vec<u8>>) -> Releases {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map(Result::unwrap);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let body = &files[head[0].split(' ').nth(1).unwrap()];
                let length = body.len();
                write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n")
                    .unwrap();
                stream.write_all(body).unwrap();
            }
        });
        let agent = Agent::config_builder().proxy(None).build().into();
        Releases { agent, kubernetes: url.clone(), etcd: url, etcd_bundle: "bundle".into() }
    }

    #[test]
    fn every_program_is_saved_as_an_executable() {
        let folder = tempfile::tempdir().unwrap();
        serving(published()).download(folder.path()).unwrap();
        for program in KUBERNETES_PROGRAMS.into_iter().chain(["etcd"]) {
            let path = which::which_in(program, Some(folder.path()), "/").unwrap();
            assert_eq!(fs::read_to_string(path).unwrap(), program);
        }
    }

    #[test]
    fn a_file_that_does_not_match_its_checksum_is_not_saved() {
        for (file, program) in [("/kube-scheduler", "kube-scheduler"), ("/bundle.tar.gz", "etcd")] {
            let (folder, mut files) = (tempfile::tempdir().unwrap(), published());
            files.get_mut(file).unwrap().push(0);
            let error = serving(files).download(folder.path()).unwrap_err();
            assert!(error.ends_with(&format!("{file}: it does not match its published checksum")), "{error}");
            assert!(!folder.path().join(program).exists());
        }
    }
}
