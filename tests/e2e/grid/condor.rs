//! An HTCondor pool on loopback: a collector, a negotiator and a schedd.

use std::fs::Permissions;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use tempfile::TempDir;

use super::*;

/// The UID of `daemon`. HTCondor accepts no jobs from root, so tests that run as root use this user.
const DAEMON_UID: u32 = 1;
const COMMON: &str = "
RELEASE_DIR = $ENV(HTCONDOR)
LIBEXEC = $(RELEASE_DIR)/libexec/condor
LOCAL_DIR = $(CONFIG_ROOT)
LOCK = $(LOG)
RUN = $(LOG)
NETWORK_INTERFACE = 127.0.0.1
BIND_ALL_INTERFACES = False
NETWORK_HOSTNAME = localhost
USE_SHARED_PORT = False
CONDOR_DEVELOPERS = NONE
CONDOR_DEVELOPERS_COLLECTOR = NONE
MAIL = /bin/true
TRUST_DOMAIN = pool
UID_DOMAIN = pool
SEC_PASSWORD_DIRECTORY = $(LOCAL_DIR)/passwords
SEC_DEFAULT_AUTHENTICATION = REQUIRED
ALLOW_READ = *
ALLOW_WRITE = *@pool
ALLOW_DAEMON = *@pool
ALLOW_NEGOTIATOR = *@pool
UPDATE_INTERVAL = 5
";
const CENTRAL_MANAGER: &str = "
DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR SCHEDD
SEC_DEFAULT_AUTHENTICATION_METHODS = FS IDTOKENS
SEC_TOKEN_DIRECTORY = $(LOCAL_DIR)/tokens
NEGOTIATOR_INTERVAL = 2
NEGOTIATOR_CYCLE_DELAY = 1
SCHEDD_INTERVAL = 2
SCHEDD_MIN_INTERVAL = 1
BATCH_GAHP = $(LOCAL_DIR)/blahpd
GRIDMANAGER_JOB_PROBE_INTERVAL = 2
GRIDMANAGER_CONTACT_SCHEDD_DELAY = 1
";
/// The configuration of a pilot image. The pool's address, the token and the slot's size come from the pod.
pub const IMAGE: &str = "
DAEMON_LIST = MASTER STARTD
SEC_DEFAULT_AUTHENTICATION_METHODS = IDTOKENS
SEC_USE_FAMILY_SESSION = False
RUNBENCHMARKS = False
";

/// A folder with an HTCondor configuration, owned by the user that HTCondor runs as.
pub struct CondorDir(TempDir);

fn unprivileged_uid() -> Option<u32> {
    rustix::process::getuid().is_root().then_some(DAEMON_UID)
}

pub fn installation() -> PathBuf {
    std::env::var_os("HTCONDOR").map_or_else(|| panic!("HTCONDOR is not set: tests/run sets it"), Into::into)
}

impl CondorDir {
    pub fn new(settings: &str) -> Self {
        let home = Self(tempfile::tempdir().unwrap());
        for name in ["", "log", "spool", "execute", "passwords", "tokens"] {
            home.folder(name);
        }
        home.write("config", format!("{COMMON}{settings}"), 0o644);
        home
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    fn own(&self, path: PathBuf, mode: u32) -> PathBuf {
        std::os::unix::fs::chown(&path, unprivileged_uid(), unprivileged_uid()).unwrap();
        std::fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
        path
    }

    pub fn folder(&self, name: impl AsRef<Path>) -> PathBuf {
        std::fs::create_dir_all(self.path(&name)).unwrap();
        self.own(self.path(name), 0o755)
    }

    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>, mode: u32) -> PathBuf {
        std::fs::create_dir_all(self.path(&name).parent().unwrap()).unwrap();
        std::fs::write(self.path(&name), content).unwrap();
        self.own(self.path(name), mode)
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn command(&self, program: &str) -> Command {
        let (mut command, root) = (Command::new(program), installation());
        let path = format!("{0}/bin:{0}/sbin:/usr/bin:/bin", root.display());
        command.env_clear().env("PATH", path).env("HTCONDOR", root).env("HOME", self.0.path());
        command.env("CONDOR_CONFIG", self.path("config")).current_dir(self.0.path());
        unprivileged_uid().map(|id| command.uid(id).gid(id));
        command
    }
}

/// Prints the end of each daemon's log if the test has failed.
impl Drop for CondorDir {
    fn drop(&mut self) {
        let logs = std::thread::panicking().then(|| std::fs::read_dir(self.path("log")).unwrap());
        for path in logs.into_iter().flatten().map(|entry| entry.unwrap().path()).filter(|it| it.is_file()) {
            let log = std::fs::read_to_string(&path).unwrap_or_default();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("{}:\n{}", path.display(), lines[lines.len().saturating_sub(12)..].join("\n"));
        }
    }
}

/// Makes a `condor_master` stop its daemons at once, and waits for it to exit.
pub fn shut_down(process: &mut Child) {
    if process.try_wait().unwrap().is_none() {
        signal(process, "QUIT");
        process.wait().unwrap();
    }
}

pub struct Condor {
    master: Child,
    pub home: CondorDir,
    pub address: String,
}

impl Condor {
    pub fn start() -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let home = CondorDir::new(&format!("{CENTRAL_MANAGER}COLLECTOR_HOST = {address}\n"));
        let pool = Self { master: home.command("condor_master").arg("-f").spawn().unwrap(), home, address };
        until(|| pool.try_run("condor_status -schedd -af Name", "").unwrap_or_default(), |it| it.len() > 1);
        pool
    }

    fn try_run(&self, line: &str, input: &str) -> Result<String, String> {
        let (program, arguments) = line.split_once(' ').unwrap();
        printed(self.home.command(program).args(arguments.split(' ')), input)
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        self.try_run(line, "").unwrap().trim().into()
    }

    #[track_caller]
    pub fn submit(&self, description: &str) {
        self.try_run("condor_submit -", description).unwrap();
    }

    /// Returns these attributes of each job in the queue, one line for each job.
    pub fn queue(&self, attributes: &str) -> String {
        self.run(&format!("condor_q -af {attributes}"))
    }
}

impl Drop for Condor {
    fn drop(&mut self) {
        shut_down(&mut self.master);
    }
}
