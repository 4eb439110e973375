//! The code in the manual.

// ANCHOR: interpolate
use trimtab_bosh::{Error, Ops, Template, Vars};

/// Adds what it generates to `store`, which must be saved before the manifest is used.
fn interpolate(manifest: &[u8], ops: &[u8], store: &mut Vars) -> Result<String, Error> {
    let template = Template::parse("shop.yml", manifest)?.apply(&Ops::parse("ops.yml", ops)?)?;
    store.merge(template.generate(store)?);
    let full = template.interpolate(store)?;
    full.require_all_found()?;
    Ok(full.to_yaml())
}
// ANCHOR_END: interpolate

#[test]
fn a_second_run_uses_the_stored_password() {
    let manifest = b"variables: [{name: key, type: password}]";
    let ops = b"[{type: replace, path: '/login?', value: ((key))}]";
    let mut store = Vars::new();
    let first = interpolate(manifest, ops, &mut store).unwrap();
    assert!(first.contains(store.get("key").unwrap().as_str().unwrap()));
    assert_eq!(interpolate(manifest, ops, &mut store).unwrap(), first);
}
