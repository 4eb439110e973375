//! Which proxy leads to a server, by the rules of Go's `net/http`.
//!
//! hyper-util's matcher follows curl: it ignores ports in `NO_PROXY`, lets `.corp.test` cover
//! `corp.test`, and goes without a proxy whose URL is malformed.

use std::{fmt, net::IpAddr};

use http::Uri;
use ipnet::IpNet;
use percent_encoding::percent_decode_str;

use crate::{
    environment::Environment,
    error::{Error, Result},
    url::{has_valid_address, host, is_loopback, port},
};

#[derive(Clone)]
pub(crate) struct Proxy {
    /// With a port, and without the login.
    pub(crate) url: Uri,
    /// The user name and the password.
    pub(crate) login: Option<(String, String)>,
    /// The field or variable that names it.
    pub(crate) setting: String,
}

impl Proxy {
    pub(crate) fn parse(setting: &str, text: &str) -> Result<Self, String> {
        let malformed = || {
            format!(
                "{setting} is not a valid proxy URL; write it like http://USER:PASSWORD@HOST:PORT, \
                 with http, https or socks5"
            )
        };
        let (scheme, rest) = text.trim().split_once("://").unwrap_or(("http", text.trim()));
        let (scheme, default_port) = match scheme.to_lowercase().as_str() {
            "http" => ("http", 80),
            "https" => ("https", 443),
            "socks5" | "socks5h" => ("socks5", 1080),
            _ => return Err(malformed()),
        };
        // At the last `@`, so that no part of a password is ever taken for the host.
        let (login, address) = rest.rsplit_once('@').map_or((None, rest), |it| (Some(it.0), it.1));
        let url = format!("{scheme}://{address}").parse().ok().filter(has_valid_address);
        let url = url.ok_or_else(malformed)?;
        let (host, port) = (url.host().unwrap_or_default(), url.port_u16().unwrap_or(default_port));
        let url = format!("{scheme}://{host}:{port}").parse().map_err(|_| malformed())?;
        let login = login.map(|login| {
            let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
            let (user, password) = login.split_once(':').unwrap_or((login, ""));
            (decode(user), decode(password))
        });
        Ok(Self { url, login, setting: setting.into() })
    }

    pub(crate) fn from_environment(
        server: &Uri,
        environment: &Environment,
    ) -> Result<Option<Self>> {
        let in_either_case = |name: &str| {
            let names = [name.to_owned(), name.to_lowercase()];
            names.into_iter().find_map(|name| Some((environment.text(&name)?, name)))
        };
        let name = if server.scheme_str() == Some("http") { "HTTP_PROXY" } else { "HTTPS_PROXY" };
        let (exempt, _) = in_either_case("NO_PROXY").unwrap_or_default();
        let host = host(server).to_lowercase();
        let is_exempt = |entry: &str| covers(&entry.trim().to_lowercase(), &host, port(server));
        if is_loopback(&host) || exempt.split(',').any(is_exempt) {
            return Ok(None);
        }
        let proxy = in_either_case(name).map(|(url, name)| Self::parse(&name, &url));
        proxy.transpose().map_err(Error::Invalid)
    }
}

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the proxy at {}", self.url)
    }
}

/// Whether one entry of `NO_PROXY` covers the server.
fn covers(entry: &str, host: &str, port: u16) -> bool {
    let address = host.parse::<IpAddr>().ok();
    if let Ok(network) = entry.parse::<IpNet>() {
        return address.is_some_and(|address| network.contains(&address));
    }
    let name = match entry.rsplit_once(':').filter(|_| entry.parse::<IpAddr>().is_err()) {
        Some((name, only)) if only.parse() == Ok(port) => name.trim_matches(['[', ']']),
        Some(_) => return false,
        None => entry,
    };
    match name.trim_start_matches('*') {
        "" => entry == "*",
        _ if address.is_some() => name.parse().ok() == address,
        subdomains if subdomains.starts_with('.') => host.ends_with(subdomains),
        _ => host == name || host.ends_with(&format!(".{name}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(server: &str, variables: &[(&str, &str)]) -> Option<String> {
        let environment = Environment::fake("none".as_ref(), variables);
        let proxy = Proxy::from_environment(&server.parse().unwrap(), &environment).unwrap();
        proxy.map(|proxy| proxy.url.to_string())
    }

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (server, no_proxy, is_exempt) in [
            ("api.corp.test", "", false),
            ("api.corp.test", "a,, *", true),
            ("api.corp.test", "other.test, CORP.test,", true),
            ("api.corp.test", "orp.test", false),
            ("api.corp.test", "*.corp.test", true),
            ("corp.test", ".corp.test", false),
            ("corp.test", "corp.test:443", true),
            ("corp.test:6443", "corp.test:443", false),
            ("10.1.2.3", "10.0.0.0/8", true),
            ("10.1.2.3", "10.2.0.0/16,2.3", false),
            ("10.1.2.3:6443", "10.1.2.3:6443", true),
            ("[fd00::1]:6443", "fd00::/8", true),
            ("[fd00::1]:6443", "fd00:0::1", true),
            ("[fd00::1]:6443", "[fd00::1]:6443", true),
            ("[::1]:6443", "", true),
            ("localhost", "", true),
        ] {
            let variables = [("HTTPS_PROXY", "proxy.test"), ("no_proxy", no_proxy)];
            let proxy = chosen(&format!("https://{server}"), &variables);
            assert_eq!(proxy.is_none(), is_exempt, "{server} with {no_proxy:?}");
        }
    }

    #[test]
    fn the_servers_scheme_chooses_the_variable_and_upper_case_comes_first() {
        let variables = [
            ("HTTP_PROXY", ""),
            ("http_proxy", "a"),
            ("HTTPS_PROXY", "socks5h://b"),
            ("https_proxy", "c"),
        ];
        assert_eq!(chosen("http://api.test", &variables).unwrap(), "http://a:80/");
        assert_eq!(chosen("https://api.test", &variables).unwrap(), "socks5://b:1080/");
    }
}
