//! A real MinIO on loopback, with credentials that only this test knows.

use std::net::{TcpListener, TcpStream};
use std::process::Command;

use super::{Running, Scratch, Watched, wait_until};

pub const KEY: &str = "nvthreads-test-key";
pub const SECRET: &str = "nvthreads-test-secret";

pub struct Minio {
    server: Option<Running>,
    data: Scratch,
    ports: [u16; 2],
}

impl Minio {
    /// It has the bucket `jobs`.
    pub fn start() -> Self {
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let ports = listeners.map(|listener| listener.local_addr().unwrap().port());
        let mut minio = Self { server: None, data: Scratch::new(), ports };
        std::fs::create_dir_all(minio.data.path("data/jobs")).unwrap();
        minio.restart();
        minio
    }

    pub fn kill(&mut self) {
        self.server = None;
    }

    /// Returns when it serves requests.
    pub fn restart(&mut self) {
        self.kill();
        let [api, console] = self.ports.map(|port| format!("127.0.0.1:{port}"));
        let mut command = self.data.command("minio");
        command
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", self.data.dir());
        command.env("MINIO_ROOT_USER", KEY).env("MINIO_ROOT_PASSWORD", SECRET);
        command.env("MINIO_BROWSER", "off").env("MINIO_UPDATE", "off");
        let server = command
            .args(["server", "data", "--address", &api, "--console-address", &console])
            .start();
        let is_ready = || {
            (server.text() + &server.errors()).contains("API:") && TcpStream::connect(&api).is_ok()
        };
        wait_until("MinIO is up", || is_ready() || server.has_ended());
        assert!(!server.has_ended(), "{}{}", server.text(), server.errors());
        self.server = Some(server);
    }

    pub fn signal(&self, signal: rustix::process::Signal) {
        self.server.as_ref().unwrap().signal(signal);
    }

    /// Gives the server and its credentials to a command whose environment has been cleared.
    pub fn serve<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        aim(command, self.ports[0])
    }

    /// The names of the objects under a prefix of the bucket.
    pub fn objects(&self, prefix: &str) -> Vec<String> {
        let entries = std::fs::read_dir(self.data.path("data/jobs").join(prefix)).unwrap();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }
}

/// Has a command whose environment has been cleared look for S3 at a port on loopback, and nowhere else.
pub fn aim(command: &mut Command, port: u16) -> &mut Command {
    let endpoint = format!("http://127.0.0.1:{port}");
    command.env("AWS_ENDPOINT_URL", &endpoint).env("AWS_METADATA_ENDPOINT", &endpoint);
    command.env("AWS_ACCESS_KEY_ID", KEY).env("AWS_SECRET_ACCESS_KEY", SECRET)
}
