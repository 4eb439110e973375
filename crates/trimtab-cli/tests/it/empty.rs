//! Files that a generator left empty.

use std::fs;

use anyhow::Result;

use crate::shell::{Shell, config_map};

#[tokio::test]
async fn an_empty_file_in_a_folder_stops_only_a_run_that_would_prune() -> Result<()> {
    let (shell, folder) = (Shell::new().await?, tempfile::tempdir()?);
    let (web, db) = (folder.path().join("web.yaml"), folder.path().join("db.yaml"));
    let run =
        |line: &str| shell.run(&format!("{line} --set shop -f {}", folder.path().display()), "");
    fs::write(&web, config_map("web", "{}"))?;
    fs::write(&db, "")?;
    run("apply --prune")?.expect(0, "1 create");
    fs::write(&db, config_map("db", "{}"))?;
    run("apply --prune")?.expect(0, "1 create");

    fs::write(&web, config_map("web", "{colour: red}"))?;
    for blank in [&b""[..], b" \r\n", b"\xef\xbb\xbf", b"\xff\xfe\r\0\n\0", b"---\nnull\n"] {
        fs::write(&db, blank)?;
        run("plan --prune")?.expect(2, "db.yaml is empty");
        run("apply --prune")?.expect(2, "db.yaml is empty").expect(2, "--allow-empty");
    }
    run("apply")?.expect(0, "1 update, 1 unchanged");
    for deliberate in ["# Moved to another set\n", "{apiVersion: v1, kind: List, items: []}"] {
        fs::write(&db, deliberate)?;
        run("plan --prune")?.expect(1, "1 delete");
    }

    fs::write(&db, "")?;
    run(&format!("apply --prune --allow-empty -f {}", db.display()))?.expect(2, "no object in");
    run("plan --prune --allow-empty")?.expect(1, "1 delete");
    run("apply --prune --allow-empty")?.expect(0, "1 delete");
    Ok(())
}
