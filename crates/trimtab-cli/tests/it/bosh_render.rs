//! `trimtab bosh render`, with real Ruby.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::PathBuf,
};

use anyhow::{Context, Result};
use trimtab_testkit::Daemon;

use crate::{bosh::Folder, shell::Ran};

const MANIFEST: &str = r##"
name: shop
releases: [{name: r, version: 1.5}, {name: bpm, version: 1}]
addons: [{name: bpm, jobs: [{name: bpm, release: bpm}]}]
instance_groups:
- name: web
  instances: 2
  azs: [z1, z2]
  networks: [{name: default}]
  jobs:
  - name: app
    release: r
    consumes: {manual: {instances: [{address: a.example, az: far}], properties: {k: v}}}
    properties: {code: '#{1 + 1} <%= 2 %>', secret: ((secret)), undeclared: 1, 'off': false, list: [é]}
"##;

const SPEC: &str = "
name: app
templates: {t.erb: config/t, run.erb: bin/run}
provides: [{name: own, type: app, properties: [port]}]
consumes: [{name: peers, type: app}, {name: manual, type: m}, {name: absent, type: a, optional: true}]
properties:
  port: {default: 80}
  map: {default: {b: 1.0, a: [{z: 1, y: 2}]}}
  tls.key: {}
  code: {}
  secret: {}
  list: {}
  'off': {default: true}
";

struct Release {
    folder: Folder,
    ruby: PathBuf,
}

impl Release {
    async fn new() -> Result<Self> {
        let ruby = Daemon::install("ruby").await?.program().parent().context("no folder")?.into();
        let release = Self { folder: Folder::with(&[("m.yml", MANIFEST)])?, ruby };
        fs::create_dir_all(release.path("r/jobs/app/templates"))?;
        fs::write(release.path("r/jobs/app/spec"), SPEC)?;
        fs::write(release.path("r/jobs/app/templates/run.erb"), "<%= p('list').join %>")?;
        Ok(release)
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.folder.0.path().join(relative)
    }

    fn render(&self, template: &str) -> Result<Ran> {
        fs::write(self.path("r/jobs/app/templates/t.erb"), template)?;
        let mut command =
            self.folder.command("render m.yml -v secret=plum -n prod --release r=r --out out");
        Folder::finish(command.env("PATH", &self.ruby))
    }

    fn assert_refused(&self, template: &str, text: &str) -> Result<()> {
        let ran = self.render(template)?;
        assert!(ran.code == Some(2) && ran.err.contains(text), "{template}: {}", ran.err);
        assert!(!(ran.out + &ran.err).contains("plum"), "{template}: {}", ran.err);
        Ok(())
    }
}

#[tokio::test]
async fn templates_have_boshs_api() -> Result<()> {
    #[rustfmt::skip]
    let cases = [
        ("<%= [p('port'), p('tls.key', 'd'), p(%w[tls.key port]), p('undeclared', nil), p('off')].to_json %>", r#"[80,"d",80,null,false]"#),
        ("<%= p('code') %>", "#{1 + 1} <%= 2 %>"),
        ("<%= p('map').to_json %> <%= p('tls').to_json %>", r#"{"a":[{"z":1,"y":2}],"b":1.0} {"key":null}"#),
        ("<% if_p('port', 'off') do |a, b| %><%= a %><%= b %><% end.else do %>no<% end %>", "80false"),
        ("<% if_p('tls.key') { %>a<% }.else_if_p('tls.key') { %>b<% }.else_if_p('port') { |it| %><%= it %><% }.else { %>c<% } %>", "80"),
        ("<% if_link('absent') { %>a<% }.else_if_link('peers') { |it| %><%= it.p('port') %><% } %>", "80"),
        ("<% link('peers').if_p('secret') { %>a<% }.else { %>private<% } %>", "private"),
        ("<%= link('peers').address %> <%= link('peers').instances.map(&:az).join %>", "shop-web.prod.svc z1z2"),
        ("<%= link('peers').instances.find { |it| it.id == spec.id }.address == spec.address %>", "true"),
        ("<%= link('manual').instances.map { |it| it.address + it.az }.join %><%= link('manual').p('k') %>", "a.examplefarv"),
        ("<%= [name, index, spec.bootstrap, spec.az, spec.deployment, spec.job.name, spec.release.version].join(' ') %>", "web 1 false z2 shop web 1.5"),
        ("<%= spec.networks.methods(false).map { |it| spec.networks.send(it).ip }.join %>", "127.0.0.1"),
        ("<%= properties.map.a[0].z %><%= raw_properties['port'] %><%= spec.properties.port %>", "18080"),
        ("<%= [' '.blank?, nil.present?, [1].present?, 'a b'.shellescape].join(',') %>", r"true,false,true,a\ b"),
        ("  <%- if true -%>\ntrimmed<%- end -%>\n", "trimmed"),
        ("<% def twice(text); text * 2; end %><%= twice('é') %>", "éé"),
        ("<% p('list').clear %><%= p('list').size %>", "0"),
    ];
    let release = Release::new().await?;
    let ran = release.render(&cases.map(|(template, _)| template).join("\n"))?;
    assert_eq!((ran.code, &*ran.out, &*ran.err), (Some(0), "", ""));
    let rendered = release.folder.read("out/web/1/app/config/t")?;
    assert_eq!(Vec::from_iter(rendered.lines()), cases.map(|(_, expected)| expected));
    assert_eq!(release.folder.read("out/web/1/app/bin/run")?, "é");
    for (path, mode) in [
        ("out", 0o700),
        ("out/web/0", 0o700),
        ("out/web/0/app/bin/run", 0o700),
        ("out/web/0/app/config/t", 0o600),
    ] {
        assert_eq!(fs::metadata(release.path(path))?.permissions().mode() & 0o777, mode, "{path}");
    }
    Ok(())
}

#[tokio::test]
async fn an_error_names_its_place_shows_no_value_and_leaves_the_output_alone() -> Result<()> {
    let release = Release::new().await?;
    assert_eq!(release.render("good")?.code, Some(0));
    #[rustfmt::skip]
    let cases = [
        ("\n<%= p('tls.key') %>", "\"web\": job app: template t.erb, line 2: the property tls.key is missing"),
        ("<%= link('absent') %>", "line 1: the link absent is missing"),
        ("<%= link('peers').p('secret') %>", "the link peers has no secret"),
        ("<% raise 'too few' %>", "it raised RuntimeError \"too few\""),
        ("<% puts p('secret'); abort \"bad: #{p('secret')}\" %>", "SystemExit \"bad: ...\""),
        ("<% raise p('secret') %>", "it raised RuntimeError;"),
        ("<%= Integer(p('secret')) %>", "it raised ArgumentError;"),
        ("<%= p('secret').nope %>", "`nope` is undefined"),
        ("<%= send(p('secret')) %>", "a name is undefined"),
        ("<%= p(p('secret')) %>", "a property whose name is computed is missing"),
        ("<%= link(p('secret')) %>", "a link whose name is computed is missing"),
        ("\n\n<% if ) %>", "line 3: it is not valid Ruby"),
        ("<% def f; f; end; f %>", "it raised SystemStackError"),
    ];
    for (template, text) in cases {
        release.assert_refused(template, text)?;
    }
    assert_eq!(release.folder.read("out/web/0/app/config/t")?, "good");
    assert_eq!(fs::read_dir(release.path("out"))?.count(), 1);
    Ok(())
}

#[tokio::test]
async fn nothing_is_written_outside_a_jobs_folder() -> Result<()> {
    let release = Release::new().await?;
    let outside = release.path("outside");
    for destination in ["../t", "config/../../../../../outside", &outside.display().to_string()] {
        fs::write(release.path("r/jobs/app/spec"), SPEC.replace("config/t", destination))?;
        release.assert_refused("", "leaves the job's folder")?;
    }
    fs::write(release.path("r/jobs/app/spec"), SPEC.replace("config/t", "bin"))?;
    release.assert_refused("", "the destination bin is a file and a folder")?;
    fs::write(release.path("r/jobs/app/spec"), SPEC)?;
    fs::create_dir(&outside)?;
    symlink(&outside, release.path("out/web"))?;
    release.assert_refused("", "out/web: it is a link or a file")?;
    fs::write(release.path("m.yml"), MANIFEST.replace("name: web", "name: ../outside"))?;
    release.assert_refused("", "cannot name a folder")?;
    assert_eq!(fs::read_dir(&outside)?.count(), 0);
    Ok(())
}

#[tokio::test]
async fn a_store_is_not_replaced_with_its_folder() -> Result<()> {
    let release = Release::new().await?;
    release.render("")?;
    let store = "out/web/0/app/creds.yml";
    fs::write(release.path(store), "secret: plum")?;
    let mut command = release
        .folder
        .command(&format!("render m.yml --release r=r --out out --vars-store {store}"));
    let ran = Folder::finish(command.env("PATH", &release.ruby))?;
    assert!(ran.err.contains("is in a folder that rendering replaces"), "{}", ran.err);
    assert_eq!(release.folder.read(store)?, "secret: plum");
    Ok(())
}

#[tokio::test]
async fn a_spec_reads_the_same_in_any_ordinary_form() -> Result<()> {
    let release = Release::new().await?;
    let utf16 = format!("\u{feff}{SPEC}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts =
        [format!("\u{feff}{SPEC}"), SPEC.replace('\n', "\r\n"), format!("---\n---{SPEC}---\n")];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        fs::write(release.path("r/jobs/app/spec"), bytes)?;
        assert_eq!(release.render("<%= p('port') %>")?.err, "");
        assert_eq!(release.folder.read("out/web/0/app/config/t")?, "80");
    }
    Ok(())
}

#[tokio::test]
async fn what_is_missing_is_named() -> Result<()> {
    let Release { folder, .. } = Release::new().await?;
    for (flags, text) in [
        ("--release r=r", "no value for \"secret\""),
        ("-v secret=x", "job \"app\" needs the release r; give it as r=DIR"),
        ("-v secret=x --release r", "write NAME=DIR"),
        ("-v secret=x --release r=r", "templates need Ruby"),
    ] {
        let ran = Folder::finish(
            folder.command(&format!("render m.yml --out out {flags}")).env("PATH", folder.0.path()),
        )?;
        assert!(ran.code == Some(2) && ran.err.contains(text), "{flags}: {}", ran.err);
    }
    Ok(())
}
