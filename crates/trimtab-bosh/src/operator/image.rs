//! The names of images.

use std::str::FromStr;

use crate::error::{Error, Result};
use crate::manifest::{InstanceGroup, Job};

/// The pattern of image names, over `{release}`, `{version}`, `{stemcell_os}` and
/// `{stemcell_version}`.
#[derive(Debug)]
pub(super) struct ImageTemplate(String);

const RELEASE_FIELDS: [&str; 2] = ["{release}", "{version}"];
const STEMCELL_FIELDS: [&str; 2] = ["{stemcell_os}", "{stemcell_version}"];

impl ImageTemplate {
    /// The image of `job` in `group`. A character that a tag cannot hold, such as `+`, becomes `_`.
    ///
    /// # Errors
    ///
    /// The pattern uses the stemcell, and the group has none.
    pub(super) fn image(&self, group: &InstanceGroup, job: &Job) -> Result<String> {
        let mut image = fill(&self.0, RELEASE_FIELDS, [&job.release.name, &job.release.version]);
        if let Some(stemcell) = &group.stemcell {
            image = fill(&image, STEMCELL_FIELDS, [&stemcell.os, &stemcell.version]);
        }
        if image.contains('{') {
            let problem = "it has no stemcell, which image names need; set its stemcell";
            return Err(Error::invalid(format!("instance group {:?}", group.name), problem));
        }
        Ok(image)
    }
}

fn fill(pattern: &str, fields: [&str; 2], values: [&str; 2]) -> String {
    let illegal = |c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c);
    let filled = fields.into_iter().zip(values);
    filled.fold(pattern.to_owned(), |text, (field, value)| {
        text.replace(field, &value.replace(illegal, "_"))
    })
}

impl FromStr for ImageTemplate {
    type Err = Error;

    fn from_str(pattern: &str) -> Result<Self> {
        let sample = fill(&fill(pattern, RELEASE_FIELDS, ["x"; 2]), STEMCELL_FIELDS, ["x"; 2]);
        if sample.is_empty()
            || sample.contains(|c: char| !c.is_ascii_alphanumeric() && !"._-/:@".contains(c))
        {
            let problem = "invalid image name; write a name in which only {release}, {version}, \
                           {stemcell_os} and {stemcell_version} vary";
            return Err(Error::invalid(format!("image template {pattern:?}"), problem));
        }
        Ok(Self(pattern.to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::ImageTemplate;
    use crate::{Manifest, Template, Vars};

    #[test]
    fn an_image_template_is_checked_and_filled_in() {
        let text = b"
name: shop
releases: [{name: r, version: 7+dev.2}]
stemcells: [{alias: linux, os: noble, version: '1'}]
instance_groups:
- {name: a, instances: 1, stemcell: linux, jobs: [{name: j, release: r}]}
- {name: b, instances: 1}";
        let full = Template::parse("m.yml", text).unwrap().interpolate(&Vars::new()).unwrap();
        let groups = Manifest::new(&full).unwrap().groups;
        let job = &groups[0].jobs[0];
        let images: ImageTemplate =
            "hub:5000/{release}:{stemcell_os}-{stemcell_version}-{version}".parse().unwrap();
        assert_eq!(images.image(&groups[0], job).unwrap(), "hub:5000/r:noble-1-7_dev.2");
        let error = images.image(&groups[1], job).unwrap_err().to_string();
        assert!(error.contains(r#""b": it has no stemcell"#), "{error}");
        let error = "hub/{relase}".parse::<ImageTemplate>().unwrap_err().to_string();
        assert!(error.contains("{relase}") && error.contains("{release}"), "{error}");
    }
}
