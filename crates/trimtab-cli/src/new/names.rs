//! The names in a new project.

use trimtab::core::names::is_domain;

pub(super) const GROUP: &str = "example.com";

/// Helm's limit for a release.
const LONGEST_NAME: usize = 53;
const LONGEST_KIND: usize = 32;

/// Cargo or Rust has a use for these.
const RESERVED_NAMES: [&str; 8] =
    ["alloc", "build", "core", "deps", "examples", "incremental", "std", "test"];

/// Besides the names in the template, those that the derive macros rely on.
const RESERVED_KINDS: [&str; 9] =
    ["Err", "From", "Into", "None", "Option", "Self", "Sized", "ToString", "Vec"];

pub(super) struct Names {
    pub(super) operator: String,
    pub(super) kind: String,
    pub(super) group: String,
}

impl Names {
    /// `code` is the template's Rust.
    pub(super) fn new(
        name: &str,
        kind: Option<String>,
        group: &str,
        code: &str,
    ) -> Result<Self, String> {
        let starts_well = name.starts_with(|c: char| c.is_ascii_lowercase());
        if !is_domain(name) || !starts_well || name.contains('.') || name.len() > LONGEST_NAME {
            return Err(format!(
                "{name:?} cannot name an operator; use at most {LONGEST_NAME} of a-z, 0-9 and '-', with a letter first and no '-' last"
            ));
        }
        if RESERVED_NAMES.contains(&name) || name.split('-').next() == Some("trimtab") {
            return Err(format!(
                "{name:?} is a name of Rust's or of trimtab's own; choose another"
            ));
        }
        let kind = kind.unwrap_or_else(|| kind_of(name));
        let is_camel_case = kind.starts_with(|c: char| c.is_ascii_uppercase())
            && kind.chars().all(|c| c.is_ascii_alphanumeric());
        if !is_camel_case || kind.len() > LONGEST_KIND {
            return Err(format!(
                "{kind:?} cannot be the kind; give --kind at most {LONGEST_KIND} letters and digits, with a capital first"
            ));
        }
        if RESERVED_KINDS.contains(&kind.as_str()) || is_used(&kind, code) {
            return Err(format!(
                "the project uses another type called {kind}; choose a kind with --kind"
            ));
        }
        let is_kubernetes = |it: &str| group == it || group.ends_with(&format!(".{it}"));
        let is_reserved = ["k8s.io", "kubernetes.io"].into_iter().any(is_kubernetes);
        if !is_domain(group) || !group.contains('.') || group.len() > 200 || is_reserved {
            return Err(format!(
                "{group:?} cannot be the group; give --group a domain of yours, such as {GROUP}"
            ));
        }
        Ok(Self { operator: name.to_owned(), kind, group: group.to_owned() })
    }

    /// What takes the place of the template's own names.
    pub(super) fn words(&self) -> [(&'static str, String); 4] {
        [
            ("sites", self.operator.clone()),
            ("site", self.kind.to_lowercase()),
            ("Site", self.kind.clone()),
            (GROUP, self.group.clone()),
        ]
    }
}

/// `Kiln` for `kilns` and for `kiln-operator`.
fn kind_of(name: &str) -> String {
    let singular = match (name.strip_suffix("-operator"), name.strip_suffix('s')) {
        (Some(thing), _) => thing.to_owned(),
        (_, Some(stem)) if stem.ends_with("ie") => format!("{}y", &stem[..stem.len() - 2]),
        (_, Some(stem)) if !stem.is_empty() && !stem.ends_with(['s', 'i', 'u', '-']) => {
            stem.to_owned()
        }
        _ => name.to_owned(),
    };
    let words = singular.split('-').filter(|word| !word.is_empty());
    words.map(|word| word[..1].to_uppercase() + &word[1..]).collect()
}

/// Whether `code` imports or uses another type of this name, other than by its path.
fn is_used(kind: &str, code: &str) -> bool {
    let lines = code.lines().map(str::trim_start).filter(|line| !line.starts_with("//"));
    let paths =
        lines.flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && !":;".contains(c)));
    let mut names = paths.filter_map(|path| match path.strip_suffix(';') {
        Some(import) => import.rsplit(':').next(),
        None => path.split(':').next(),
    });
    kind != "Site" && names.any(|name| name == kind)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kind_is_the_singular_of_the_name() {
        let names = ["kilns", "kiln-operator", "web-apps", "registries", "redis", "ingress", "s"];
        assert_eq!(
            names.map(kind_of),
            ["Kiln", "Kiln", "WebApp", "Registry", "Redis", "Ingress", "S"]
        );
    }
}
