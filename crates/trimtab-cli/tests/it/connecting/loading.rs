use std::fs;

use anyhow::Result;
use serde_json::json;

use super::{FOUND, GET, Home, SECRET};

#[tokio::test]
async fn a_faulty_kubeconfig_is_an_error_that_names_it_also_in_a_pod() -> Result<()> {
    let mut home = Home::new().await?;
    let port = home.cluster.config().cluster_url.port_u16().unwrap_or_default().to_string();
    let pod = [("KUBERNETES_SERVICE_HOST", "127.0.0.1"), ("KUBERNETES_SERVICE_PORT", &port)];
    home.config["current-context"] = "gone".into();
    for (text, cause) in [
        (format!("users: [{{name: a, user: {{token: {SECRET}"), "it is not valid YAML at line 1"),
        (
            format!("users: [{{name: a, user: {SECRET}}}]"),
            "a field is missing or has the wrong type",
        ),
        (home.config.to_string(), "it has no context \"gone\""),
    ] {
        let file = home.write("config", text)?;
        home.run(GET, &pod, "").await?.expect(2, &format!("the kubeconfig {file}: {cause}"));
    }
    Ok(())
}

#[tokio::test]
async fn the_files_of_a_list_are_merged_and_the_first_to_set_a_thing_wins() -> Result<()> {
    let mut home = Home::new().await?;
    fs::create_dir(home.path("team"))?;
    let token = home.take_token();
    home.write("team/token", token + "\n")?;
    let user = json!({"current-context": "", "users": [{"name": "test", "user": {
        "token": "outdated", "tokenFile": "token", "client-certificate": "",
    }}]});
    let late = json!({"current-context": "other", "clusters": [{"name": "test", "cluster": {}}]});
    let list = [
        home.path("missing").display().to_string(),
        String::new(),
        home.write("empty", "")?,
        home.write("team/user", user.to_string())?,
        home.save()?,
        home.write("late", late.to_string())?,
    ];
    home.run(GET, &[("KUBECONFIG", &list.join(":"))], "").await?.expect(0, FOUND);
    Ok(())
}

#[tokio::test]
async fn a_kubeconfig_reads_the_same_however_it_was_saved() -> Result<()> {
    let home = Home::new().await?;
    let text = format!("---\r\n# none\r\n---\r\n{:#}\r\n---\r\n", home.config);
    let marked = format!("\u{feff}{text}");
    let utf16 = |bytes: fn(u16) -> [u8; 2]| Vec::from_iter(marked.encode_utf16().flat_map(bytes));
    let latin1 = [b"# caf\xe9\n", text.as_bytes()].concat();
    for bytes in [utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), latin1, marked.clone().into()] {
        home.write("config", bytes)?;
        home.run(GET, &[], "").await?.expect(0, FOUND);
    }
    home.write("config", b"\xff\xfea")?;
    home.run(GET, &[], "").await?.expect(2, "cannot use the kubeconfig");
    Ok(())
}

#[tokio::test]
async fn a_server_that_cannot_be_verified_is_refused_with_a_remedy() -> Result<()> {
    let mut home = Home::new().await?;
    let cluster = home.server().clone();
    let bundle = fs::read(cluster["certificate-authority"].as_str().unwrap_or_default())?;
    let leaf = home.write("leaf", pem::encode(&pem::parse(bundle)?))?;
    for (field, value, remedy) in [
        ("certificate-authority", json!(leaf), "the certificate of the CA that signed it"),
        ("tls-server-name", json!("other.test"), "use a name that the certificate lists"),
        ("insecure-skip-tls-verify", json!(true), "remove insecure-skip-tls-verify"),
    ] {
        *home.server() = cluster.clone();
        home.server()[field] = value;
        home.get(&[]).await?.expect(2, remedy);
    }
    Ok(())
}
