//! Asks sources for new splits while the job runs.

use std::sync::Arc;

use crate::exec::worker::Uplink;
use crate::pipeline::graph::{Graph, Node, Role};
use crate::{Error, Result};

/// Starts a task for each source that may gain splits. They end with the job's runtime.
pub(super) fn spawn(graph: &Arc<Graph>, uplink: &Uplink) {
    for (id, node) in graph.nodes.iter().enumerate() {
        let Role::Source(source) = &node.role else { continue };
        let Some(interval) = source.discover_every() else { continue };
        let graph = graph.clone();
        uplink.spawn("a source's search for splits", async move {
            loop {
                tokio::time::sleep(interval).await;
                discover(&graph.nodes[id]).await?;
            }
        });
    }
}

pub(super) async fn discover(node: &Node) -> Result<()> {
    match &node.role {
        Role::Source(source) if source.discover_every().is_some() => {
            source.discover().await.map_err(|cause| Error::in_step(&node.name, cause))
        }
        _ => Ok(()),
    }
}
