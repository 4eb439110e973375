//! The parts of a server's or a proxy's URL.

use std::net::IpAddr;

use http::Uri;

/// Without the brackets of an IPv6 address.
pub(crate) fn host(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}

pub(crate) fn port(url: &Uri) -> u16 {
    url.port_u16().unwrap_or(if url.scheme_str() == Some("http") { 80 } else { 443 })
}

pub(crate) fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

/// `Uri` takes any text for a port, and then ignores it.
pub(crate) fn has_valid_address(url: &Uri) -> bool {
    let (Some(authority), Some(host)) = (url.authority(), url.host()) else { return false };
    !host.is_empty() && (url.port_u16().is_some() || authority.as_str().ends_with(host))
}

pub(crate) fn is_https(url: &Uri) -> bool {
    url.scheme_str() == Some("https")
}

pub(crate) fn without_login(url: &Uri) -> Uri {
    let mut parts = url.clone().into_parts();
    parts.authority = url.authority().and_then(|it| it.as_str().rsplit('@').next()?.parse().ok());
    Uri::from_parts(parts).unwrap_or_default()
}
