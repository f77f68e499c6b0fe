//! What a process takes, as Linux reports it.

use super::Process;

impl Process {
    /// A figure of `/proc/ID/status` that is given in KiB, such as `VmRSS`, in MiB.
    pub fn mebibytes(&self, figure: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id)).unwrap();
        let line = status.lines().find_map(|it| it.strip_prefix(figure)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() >> 10
    }
}
