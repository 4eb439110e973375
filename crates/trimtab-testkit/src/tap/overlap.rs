//! How many parents a list of requests shows restarting at once.

use std::collections::BTreeMap;

use super::Request;

/// A parent counts from the first write to the Deployment of its name until the last to its status.
pub fn most_restarting(requests: &[Request]) -> usize {
    let mut spans = BTreeMap::new();
    for (at, request) in requests.iter().enumerate().filter(|(_, it)| it.is_write() && !it.dry_run)
    {
        let parent = spans.entry((&request.namespace, &request.name));
        match (request.resource.as_str(), request.subresource.as_deref()) {
            ("deployments", None) => _ = parent.or_insert(at..=at),
            (_, Some("status")) => _ = parent.and_modify(|span| *span = *span.start()..=at),
            _ => {}
        }
    }
    let under_way = |at| spans.values().filter(|span| span.contains(at)).count();
    spans.values().map(|span| under_way(span.start())).max().unwrap_or(0)
}
