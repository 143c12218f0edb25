use std::{
    fs::{self, DirBuilder, OpenOptions},
    io::Write,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use atmiq_engine::config::{Passwords, parse_duration};
use atmiq_proto::{format::text::TextFile, model::Name, net::tls};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::ServerName;

use crate::cli::{Failure, Form};

const AUTHORITY: &str = "ca";
const SERVER: &str = "server";
const LOCAL_HOSTS: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

const AUTHORITY_LIFE: Duration = Duration::from_secs(3650 * 24 * 3600);

/// For a machine whose clock is a little behind.
const BACKDATING: Duration = Duration::from_secs(3600);

/// Make an authority, a server's certificate and clients' certificates for a trial
///
/// It writes ca.pem, server.pem and NAME.pem for each client, each with a .key file that only
/// its owner can read. Run it again to add clients under the same authority. It replaces no file.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  atmiq cert tls --host queues.example --client billing")]
pub struct Args {
    /// The folder for the files
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// A name or IP address at which clients reach the daemon; may be repeated
    /// [default: localhost, 127.0.0.1 and ::1]
    #[arg(long = "host", value_name = "HOST", value_parser = host)]
    hosts: Vec<String>,
    /// Make a certificate that logs on under this name; may be repeated
    #[arg(long = "client", value_name = "NAME", value_parser = client)]
    clients: Vec<Name>,
    /// How long the server's and the clients' certificates last
    #[arg(long, value_name = "TIME", default_value = "365d", value_parser = life)]
    valid_for: Duration,
    #[command(flatten)]
    form: Form,
}

fn host(text: &str) -> Result<String, &'static str> {
    let checked = ServerName::try_from(text.strip_prefix("*.").unwrap_or(text));
    checked
        .map(|_| text.to_owned())
        .map_err(|_| "write a host name or an IP address, with no port")
}

fn client(text: &str) -> Result<Name, String> {
    if text.contains('/') || [AUTHORITY, SERVER].contains(&text) {
        return Err("it names a file, so it has no slash, and is not ca or server".to_owned());
    }
    Passwords::user_name(text)
}

fn life(text: &str) -> Result<Duration, String> {
    let span = Some(parse_duration(text)?).filter(|&span| span <= AUTHORITY_LIFE);
    span.ok_or_else(|| "the most is 3650d".to_owned())
}

impl From<rcgen::Error> for Failure {
    fn from(cause: rcgen::Error) -> Self {
        Self::new(format!("cannot make a certificate: {cause}"))
    }
}

pub fn run(mut args: Args) -> Result<(), Failure> {
    let folder = Folder(&args.folder);
    let mut wanted = Vec::new();
    if !args.hosts.is_empty() || !folder.has(SERVER) {
        if args.hosts.is_empty() {
            args.hosts = LOCAL_HOSTS.map(String::from).into();
        }
        let mut server = describe(&args.hosts[0], args.hosts.clone(), args.valid_for)?;
        server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        wanted.push((SERVER, server));
    }
    args.clients.sort();
    args.clients.dedup();
    for name in args.clients.iter().map(Name::as_str) {
        let mut client = describe(name, Vec::new(), args.valid_for)?;
        client.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        wanted.push((name, client));
    }
    if let Some((name, _)) = wanted.iter().find(|(name, _)| folder.has(name)) {
        return Err(Failure::new(format!(
            "{} already has {name}.pem or {name}.key; remove both to make new ones",
            args.folder.display()
        )));
    }
    let made = DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&args.folder);
    made.map_err(Failure::cannot("make", &args.folder))?;
    let authority = folder.authority()?;
    let made: Vec<_> = wanted.iter().map(|&(name, _)| name).collect();
    for (name, mut description) in wanted {
        let key = KeyPair::generate()?;
        description.use_authority_key_identifier_extension = true;
        folder.save(name, &description.signed_by(&key, &authority)?.pem(), &key)?;
    }
    args.form
        .print(&serde_json::json!({ "certificates": made }), "")
}

fn describe(name: &str, hosts: Vec<String>, life: Duration) -> Result<CertificateParams, Failure> {
    let now =
        rcgen::date_time_ymd(1970, 1, 1) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let mut description = CertificateParams::new(hosts)?;
    description.distinguished_name = DistinguishedName::new();
    description
        .distinguished_name
        .push(DnType::CommonName, name);
    (description.not_before, description.not_after) = (now - BACKDATING, now + life);
    description.is_ca = IsCa::ExplicitNoCa;
    description.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    Ok(description)
}

struct Folder<'a>(&'a Path);

impl Folder<'_> {
    fn path(&self, name: &str, extension: &str) -> PathBuf {
        self.0.join(format!("{name}.{extension}"))
    }

    fn has(&self, name: &str) -> bool {
        ["pem", "key"]
            .iter()
            .any(|extension| fs::symlink_metadata(self.path(name, extension)).is_ok())
    }

    /// The one that is there, or a new one.
    fn authority(&self) -> Result<Issuer<'static, KeyPair>, Failure> {
        let exists = self.has(AUTHORITY);
        let key = match exists {
            true => {
                let file = TextFile::read(&self.path(AUTHORITY, "key")).map_err(Failure::new)?;
                KeyPair::from_pem(&file.text).map_err(|_| self.foreign())?
            }
            false => KeyPair::generate()?,
        };
        // Named after its key, so that no two are mistaken for each other.
        let name = format!(
            "atmiq trial authority {:08x}",
            crc32fast::hash(key.public_key_raw())
        );
        let mut description = describe(&name, Vec::new(), AUTHORITY_LIFE)?;
        description.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        description.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        if exists {
            let found = tls::certificates(&self.path(AUTHORITY, "pem")).map_err(Failure::new)?;
            if tls::common_name(&found[0]) != Some(name) {
                return Err(self.foreign());
            }
        } else {
            self.save(AUTHORITY, &description.self_signed(&key)?.pem(), &key)?;
        }
        Ok(Issuer::new(description, key))
    }

    fn foreign(&self) -> Failure {
        let folder = self.0.display();
        Failure::new(format!(
            "ca.pem and ca.key in {folder} are not a pair that this command made"
        ))
    }

    fn save(&self, name: &str, certificate: &str, key: &KeyPair) -> Result<(), Failure> {
        for (extension, mode, text) in [
            ("key", 0o600, &*key.serialize_pem()),
            ("pem", 0o644, certificate),
        ] {
            let path = self.path(name, extension);
            let file = OpenOptions::new()
                .write(true)
                .create_new(true)
                .mode(mode)
                .open(&path);
            file.and_then(|mut file| file.write_all(text.as_bytes()))
                .map_err(Failure::cannot("write", &path))?;
            crate::cli::print(&format!("{}\n", path.display()))?;
        }
        Ok(())
    }
}
