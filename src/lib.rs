//! lakesweep removes what a data lake's writers leave behind, and only on proof.

pub mod report;
pub mod time;
