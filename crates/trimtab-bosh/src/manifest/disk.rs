//! The size of a persistent disk. There is no cloud config to look a disk type up in.

use crate::error::Result;
use crate::field::Field;

pub(super) fn mib(group: &Field<'_>) -> Result<Option<u32>> {
    let several = group.get("persistent_disks")?;
    if !several.value.is_null() {
        return Err(several.error("is not supported; use one persistent_disk"));
    }
    let by_size = group.optional("persistent_disk", |size| size.count(u32::MAX))?;
    let by_type = group.optional("persistent_disk_type", |name| {
        size_in(&name.text()?).ok_or_else(|| {
            name.error("does not read as a size; write one such as 10GB, or use persistent_disk")
        })
    })?;
    match (by_size.filter(|&size| size > 0), by_type) {
        (Some(_), Some(_)) => {
            Err(group.error("has both persistent_disk and persistent_disk_type; remove one"))
        }
        (by_size, by_type) => Ok(by_size.or(by_type)),
    }
}

fn size_in(name: &str) -> Option<u32> {
    let (digits, unit) =
        name.split_at(name.find(|c: char| !c.is_ascii_digit()).unwrap_or(name.len()));
    // BOSH's MB are MiB: the usual disk type 10GB has 10240 of them.
    let factor = match unit.trim_start().to_ascii_lowercase().as_str() {
        "" | "m" | "mb" | "mi" | "mib" => 1,
        "g" | "gb" | "gi" | "gib" => 1 << 10,
        "t" | "tb" | "ti" | "tib" => 1 << 20,
        _ => return None,
    };
    digits.parse::<u32>().ok()?.checked_mul(factor).filter(|&size| size > 0)
}
