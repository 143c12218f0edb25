use std::time::SystemTime;

use atmiq_engine::config::Passwords;
use atmiq_proto::{format::text::TextFile, net::tls};
use atmiq_server::write_new;
use atmiq_store::disk::{Disk, RealDisk};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::ServerName;

use crate::cli::prelude::*;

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
    ServerName::try_from(text.strip_prefix("*.").unwrap_or(text))
        .map_err(|_| "write a host name or an IP address, with no port")?;
    Ok(text.to_owned())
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

fn unmade(cause: rcgen::Error) -> String {
    format!("cannot make a certificate: {cause}")
}

pub fn run(mut args: Args) -> Result {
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
        let folder = args.folder.display();
        fail!("{folder} already has {name}.pem or {name}.key; remove both to make new ones");
    }
    (RealDisk.make_folder(&std::path::absolute(&args.folder)?))
        .map_err(Failure::cannot("make", &args.folder))?;
    let authority = folder.authority()?;
    let made: Vec<_> = wanted.iter().map(|&(name, _)| name).collect();
    for (name, mut description) in wanted {
        let key = KeyPair::generate().map_err(unmade)?;
        description.use_authority_key_identifier_extension = true;
        let signed = description.signed_by(&key, &authority).map_err(unmade)?;
        folder.save(name, &signed.pem(), &key)?;
    }
    args.form.print(&json!({ "certificates": made }), "")
}

fn describe(name: &str, hosts: Vec<String>, life: Duration) -> Result<CertificateParams> {
    let now =
        rcgen::date_time_ymd(1970, 1, 1) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let mut description = CertificateParams::new(hosts).map_err(unmade)?;
    description.distinguished_name = DistinguishedName::new();
    (description.distinguished_name).push(DnType::CommonName, name);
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
        let exists = |extension| self.path(name, extension).symlink_metadata().is_ok();
        exists("pem") || exists("key")
    }

    /// The one that is there, or a new one.
    fn authority(&self) -> Result<Issuer<'static, KeyPair>> {
        let exists = self.has(AUTHORITY);
        let key = match exists {
            true => {
                let file = TextFile::read(&self.path(AUTHORITY, "key"))?;
                KeyPair::from_pem(&file.text).map_err(|_| self.foreign())?
            }
            false => KeyPair::generate().map_err(unmade)?,
        };
        // Named after its key, so that no two are mistaken for each other.
        let digest = crc32fast::hash(key.public_key_raw());
        let name = format!("atmiq trial authority {digest:08x}");
        let mut description = describe(&name, Vec::new(), AUTHORITY_LIFE)?;
        description.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        description.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        if exists {
            let found = tls::certificates(&self.path(AUTHORITY, "pem"))?;
            if tls::common_name(&found[0]) != Some(name) {
                return Err(self.foreign().into());
            }
        } else {
            let signed = description.self_signed(&key).map_err(unmade)?;
            self.save(AUTHORITY, &signed.pem(), &key)?;
        }
        Ok(Issuer::new(description, key))
    }

    fn foreign(&self) -> String {
        let folder = self.0.display();
        format!("ca.pem and ca.key in {folder} are not a pair that this command made")
    }

    fn save(&self, name: &str, certificate: &str, key: &KeyPair) -> Result {
        for (extension, mode, text) in [
            ("key", 0o600, &*key.serialize_pem()),
            ("pem", 0o644, certificate),
        ] {
            let path = self.path(name, extension);
            write_new(&path, mode, text).map_err(Failure::cannot("write", &path))?;
            print(&format!("{}\n", path.display()))?;
        }
        Ok(())
    }
}
