mod access;
mod faults;
mod rig;
mod rows;
mod targets;
