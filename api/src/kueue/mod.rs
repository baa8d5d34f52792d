//! The kinds of `kueue.x-k8s.io/v1beta2`.

mod admission_check;
mod cluster_queue;
mod cohort;
mod flavor;
mod local_queue;
mod multikueue;
mod priority_class;
mod provisioning;
mod quota;
mod topology;
mod topology_assignment;
mod topology_request;
mod workload;
mod workload_status;
mod workload_terms;
mod workload_validation;

pub use admission_check::*;
pub use cluster_queue::*;
pub use cohort::*;
pub use flavor::*;
pub use local_queue::*;
pub use multikueue::*;
pub use priority_class::*;
pub use provisioning::*;
pub use quota::*;
pub use topology::*;
pub use topology_assignment::*;
pub use topology_request::*;
pub use workload::*;
pub use workload_status::*;
pub use workload_terms::*;

pub const GROUP: &str = "kueue.x-k8s.io";
