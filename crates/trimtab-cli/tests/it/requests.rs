//! What each command asks of the server.

use std::collections::BTreeMap;

use anyhow::Result;
use trimtab_testkit::Cluster;

use crate::shell::{config_map, deployment, run};

#[tokio::test]
async fn a_no_op_costs_a_list_for_each_kind_and_nothing_for_each_object() -> Result<()> {
    let cluster = Cluster::builder().audit().without_node().start().await?;
    let input = |colour: &str| {
        let maps = (1..10).map(|nth| config_map(&format!("knobs-{nth}"), "{a: b}"));
        let paint = config_map("paint", &format!("{{colour: {colour}}}"));
        maps.chain([paint, deployment("web", "")]).collect::<String>()
    };
    for (command, colour, code, expected) in [
        ("apply", "red", 0, "2 discover, 12 dry-run, 15 get, 2 list, 12 patch"),
        ("apply", "red", 0, "2 discover, 2 get, 2 list"),
        ("apply --prune", "red", 0, "2 discover, 2 get, 2 list"),
        ("plan", "red", 0, "2 discover, 2 get, 2 list"),
        ("plan", "blue", 1, "2 discover, 2 dry-run, 2 get, 2 list"),
        ("apply", "blue", 0, "2 discover, 2 dry-run, 3 get, 2 list, 2 patch"),
    ] {
        let before = cluster.audit_log()?.len();
        let line = format!("{command} -f - --set shop");
        run(cluster.kubeconfig(), &line, input(colour))?.expect(code, "");
        let mut counts = BTreeMap::<_, usize>::new();
        for request in cluster.audit_log()?.into_iter().skip(before).map(|it| it.request) {
            let verb = if request.dry_run { "dry-run".into() } else { request.verb.to_string() };
            *counts.entry(verb).or_default() += 1;
        }
        let counts: Vec<_> = counts.iter().map(|(verb, count)| format!("{count} {verb}")).collect();
        assert_eq!(counts.join(", "), expected, "{command} with {colour}");
    }
    Ok(())
}
