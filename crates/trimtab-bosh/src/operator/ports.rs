//! The ports that a group's jobs declare for its Services.

use serde_json::{Value, json};

use crate::{
    InstanceGroup,
    error::{Error, Result},
    field::Field,
    names,
};

/// The job properties under which cf-operator's versions look for `ports`.
const PROPERTIES: [&str; 2] = ["quarks", "bosh_containerization"];

#[derive(PartialEq)]
pub(super) struct Port {
    name: String,
    protocol: String,
    number: u16,
}

impl Port {
    fn read(port: &Field<'_>) -> Result<Self> {
        let (name, number) = (port.get("name")?, port.get("internal")?);
        let is_name = |name: &String| name.len() <= names::LABEL && names::is_label(name);
        let protocol = port.optional("protocol", |field| match field.text()?.to_uppercase() {
            known if ["TCP", "UDP", "SCTP"].contains(&&*known) => Ok(known),
            _ => Err(field.expected("TCP, UDP or SCTP")),
        })?;
        Ok(Self {
            name: Some(name.text()?)
                .filter(is_name)
                .ok_or_else(|| name.expected("a name in a-z, 0-9 and '-'"))?,
            protocol: protocol.unwrap_or_else(|| "TCP".into()),
            number: (number.text()?.parse().ok().filter(|&number| number > 0))
                .ok_or_else(|| number.expected("a port from 1 to 65535"))?,
        })
    }

    pub(super) fn of_service(&self) -> Value {
        json!({"name": self.name, "protocol": self.protocol, "port": self.number, "targetPort": self.number})
    }
}

pub(super) fn of(source: &str, group: &InstanceGroup) -> Result<Vec<Port>> {
    let mut ports = Vec::<Port>::new();
    for job in &group.jobs {
        let place = format!("{source}: job {:?} of instance group {:?}", job.name, group.name);
        let properties = Field::root(&place, job.properties.value());
        for key in PROPERTIES.into_iter().filter(|key| properties.value[key].is_object()) {
            for port in properties.get(key)?.each("ports", Port::read)? {
                let clashes = |other: &&Port| {
                    other.name == port.name
                        || (other.number, &other.protocol) == (port.number, &port.protocol)
                };
                match ports.iter().find(clashes) {
                    None => ports.push(port),
                    // Jobs without properties of their own share those of the group.
                    Some(other) if *other == port => {}
                    Some(other) => {
                        let problem = format!(
                            "the ports {:?} and {:?} share a name or a number; change one",
                            other.name, port.name
                        );
                        return Err(Error::invalid(place, problem));
                    }
                }
            }
        }
    }
    Ok(ports)
}
