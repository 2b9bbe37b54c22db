//! Local stand-ins for the cloud services that Tidemill connects to.
