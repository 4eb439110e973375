use std::{fs, os::unix::fs::symlink, path::Path};

use anyhow::Result;
use trimtab_runtime::Manifests;

fn write(folder: &Path, path: &str, name: &str) -> Result<()> {
    let path = folder.join(path);
    fs::create_dir_all(path.parent().expect("it is in the folder"))?;
    Ok(fs::write(
        path,
        format!("# A note\napiVersion: v1\nkind: Secret\nmetadata: {{name: {name}}}\n"),
    )?)
}

#[test]
fn a_folder_gives_each_of_its_manifests_once_and_in_order() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let root = folder.path();
    for (path, name) in
        [("b.YML", "b"), ("a/deep/a.yaml", "a"), ("notes.txt", "x"), (".git/x.yaml", "x")]
    {
        write(root, path, name)?;
    }
    symlink(root, root.join("a/loop"))?;
    let read = Manifests::read([root, &root.join("b.YML")])?;
    assert_eq!(Vec::from_iter(read.objects().iter().map(|it| &it.key().name)), ["a", "b"]);
    Ok(())
}

#[test]
fn what_cannot_be_read_in_full_is_an_error_that_says_where() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let root = folder.path();
    write(root, "twice/a.yaml", "a")?;
    write(root, "twice/b.yaml", "a")?;
    write(root, "empty/notes.txt", "a")?;
    write(root, "dangling/a.yaml", "a")?;
    symlink("nowhere", root.join("dangling/more"))?;
    for (path, expected) in [
        ("twice", "/twice/b.yaml:2: Secret a is a duplicate of the one at /twice/a.yaml:2"),
        ("empty", "nothing to apply: there is no object in /empty"),
        ("dangling", "cannot read /dangling/more"),
        ("missing", "cannot read /missing"),
    ] {
        let error = Manifests::read([root.join(path)]).unwrap_err().to_string();
        assert!(error.replace(&*root.to_string_lossy(), "").starts_with(expected), "{error}");
    }
    Ok(())
}

#[test]
fn large_files_keep_their_order_and_the_first_error_wins() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (root, padding) = (folder.path(), "# padding\n".repeat(20_000));
    let names = ["a", "b", "c", "d", "e", "f"];
    for name in names {
        let secret = format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: {name}}}\n");
        fs::write(root.join(format!("{name}.yaml")), secret + &padding)?;
    }
    let read = Manifests::read([root])?;
    assert_eq!(Vec::from_iter(read.objects().iter().map(|it| &it.key().name)), names);

    fs::write(root.join("c.yaml"), padding + "[")?;
    fs::write(root.join("d.yaml"), "[")?;
    let error = Manifests::read([root]).unwrap_err().to_string();
    assert!(error.contains("c.yaml:"), "{error}");
    Ok(())
}

#[test]
fn an_oversized_file_is_refused_before_the_next_is_opened() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let huge = folder.path().join("huge.yaml");
    fs::File::create(&huge)?.set_len(trimtab_core::yaml::MAX_BYTES as u64 + 1)?;
    let error = Manifests::read([huge, folder.path().join("missing")]).unwrap_err().to_string();
    assert!(error.contains("huge.yaml") && error.contains("larger than the limit"), "{error}");
    Ok(())
}

#[test]
fn the_limits_hold_for_all_files_together() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let aliases = format!("v: [&a [{}], {}]", "{a},".repeat(300), "*a,".repeat(150));
    for name in 0..3 {
        let head = format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: s{name}}}\n");
        fs::write(folder.path().join(format!("{name}.yaml")), head + &aliases)?;
    }
    assert_eq!(Manifests::read([folder.path().join("1.yaml")])?.objects().len(), 1);
    let error = Manifests::read([folder.path()]).unwrap_err().to_string();
    assert!(error.contains("1.yaml:1: counting the other files too, aliases expand"), "{error}");

    for name in ["3.yaml", "4.yaml"] {
        let half = trimtab_core::yaml::MAX_BYTES as u64 / 2;
        fs::File::create(folder.path().join(name))?.set_len(half)?;
    }
    let error = Manifests::read([folder.path()]).unwrap_err().to_string();
    assert!(error.contains("4.yaml: with this file, the input is larger"), "{error}");
    Ok(())
}
