//! Connects wherever psql does, and nowhere else, but for the differences that the manual lists.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use crate::{
    common::{Site, succeeds},
    postgres::cluster::{Cluster, program},
};

const SECRET: &str = r"s3:cr\et";

/// A server, and a home folder. In what they are given, `$P` stands for the server's.
struct Trial {
    server: Cluster,
    site: Site,
}

impl Trial {
    fn new() -> Self {
        Self {
            server: Cluster::running(),
            site: Site::new(),
        }
    }

    /// With a root authority, a key, and a request for a certificate with the name `localhost`.
    fn with_authority() -> Self {
        let trial = Self::new();
        for name in ["root", "other"] {
            trial.openssl(&format!(
                "req -x509 {NEW_KEY} -keyout {name}.key -subj /CN={name} -out {name}.crt"
            ));
        }
        trial.openssl(&format!(
            "req {NEW_KEY} -keyout own.key -subj /CN=localhost -out own.csr"
        ));
        trial
    }

    fn fill(&self, text: &str) -> String {
        text.replace("$P", &self.server.port.to_string())
    }

    fn write(&self, name: &str, text: &str, mode: u32) {
        let path = self.site.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.site.path(name)).unwrap()
    }

    fn openssl(&self, words: &str) {
        let mut command = Command::new("openssl");
        command
            .args(words.split(' '))
            .current_dir(self.site.path(""));
        succeeds(command.output().expect("packaging/scripts/need openssl"));
    }

    /// Signs `request.csr`. With no extensions, OpenSSL before 3.2 makes version 1.
    fn sign(&self, request: &str, issuer: &str, extensions: &str, options: &str) -> String {
        self.write("extensions", extensions, 0o600);
        let extensions = match extensions {
            "" => "",
            _ => " -extfile extensions",
        };
        self.openssl(&format!(
            "x509 -req -in {request}.csr -CA {issuer}.crt -CAkey {issuer}.key -out {request}.crt\
             {extensions}{options}"
        ));
        self.read(&format!("{request}.crt"))
    }

    fn restart(&mut self, certificate: &str, rules: &str, settings: &[&str]) {
        let server = &mut self.server;
        server.put_file("server.crt", certificate.as_bytes());
        for (name, file) in [("server.key", "own.key"), ("root.crt", "root.crt")] {
            server.put_file(name, &fs::read(self.site.path(file)).unwrap());
        }
        let rules = format!("{rules}\nhost all tester all trust\n");
        server.put_file("pg_hba.conf", rules.as_bytes());
        server.crash();
        server.start(&[&["ssl=on", "ssl_ca_file=root.crt"], settings].concat());
    }

    /// `case` is a URL without its scheme, after any variables. Gives whether psql connects, and
    /// why atmiq does not.
    fn run(&self, case: &str) -> (bool, Option<String>) {
        let case = self.fill(case);
        let mut words: Vec<_> = case.split(' ').collect();
        let url = format!("postgres://{}", words.pop().unwrap());
        let mut psql = Command::new(program("psql"));
        psql.args(["-Xwc", "SELECT", &url]);
        // It connects as a daemon does, and never waits.
        let atmiq = self.site.command(&["copy", &url, "nowhere"]);
        let [psql, atmiq] = [psql, atmiq].map(|mut command| {
            command.env_clear().env("HOME", self.site.path(""));
            command.envs(words.iter().map(|word| word.split_once('=').unwrap()));
            command.current_dir(self.site.path("")).output().unwrap()
        });
        let errors = String::from_utf8(atmiq.stderr).unwrap();
        assert!(!errors.contains(SECRET), "{errors}");
        let has_connected = errors.contains("there is no store in that schema");
        (psql.status.success(), (!has_connected).then_some(errors))
    }

    #[track_caller]
    fn both_connect(&self, case: &str) {
        assert_eq!(self.run(case), (true, None), "{case}");
    }

    #[track_caller]
    fn refuses(&self, case: &str, cause: &str, does_psql_connect: bool) {
        let (psql, errors) = self.run(case);
        let errors = errors.unwrap_or_default();
        assert!(errors.contains(cause), "{case}: {errors}");
        assert_eq!(psql, does_psql_connect, "{case}");
    }

    #[track_caller]
    fn both_refuse(&self, case: &str, cause: &str) {
        self.refuses(case, cause, false);
    }

    #[track_caller]
    fn differs(&self, case: &str, cause: &str) {
        self.refuses(case, cause, true);
    }
}

const NEW_KEY: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
const LOCAL: &str = "tester@localhost:$P/postgres";
const FULL: &str = "sslmode=verify-full&sslrootcert=root.crt";
const FOR_LOCALHOST: &str = "subjectAltName=DNS:localhost";

#[test]
fn variables_and_services_complete_the_url() {
    let trial = Trial::new();
    trial.both_connect("PGHOST=127.0.0.1 PGPORT=$P PGUSER=tester PGDATABASE=postgres ");
    trial.both_connect("PGHOSTADDR=127.0.0.1 PGPORT=$P tester@db.invalid/postgres");
    trial.both_connect(&format!("PGUSER=nobody PGDATABASE=none {LOCAL}"));
    trial.both_connect("tester@/none?hostaddr=127.0.0.1&port=$P&%64bname=postgres");
    trial.both_refuse("tester@localhost:$P", "\"tester\" does not exist");
    for (variable, cause) in [
        ("PGSSLMODE=require", "does not support TLS"),
        ("PGREQUIRESSL=1", "does not support TLS"),
        ("PGSSLMODE=verify-ca", "verify-ca needs sslrootcert"),
        ("PGSSLMODE=strong", "PGSSLMODE in the environment is one of"),
        ("PGCHANNELBINDING=require", "channel binding"),
        ("PGGSSENCMODE=require", "PGGSSENCMODE"),
        ("PGOPTIONS=-cnothing=1", "nothing"),
        ("PGCONNECT_TIMEOUT=soon", "PGCONNECT_TIMEOUT"),
        ("PGTARGETSESSIONATTRS=standby", "PGTARGETSESSIONATTRS"),
        ("PGSERVICE=none", "no service \"none\""),
    ] {
        trial.both_refuse(&format!("{variable} {LOCAL}"), cause);
    }
    trial.both_connect(&format!("PGSSLMODE=require {LOCAL}?sslmode=allow"));
    trial.both_refuse(&format!("{LOCAL}?ssl=true"), "does not support TLS");
    trial.both_refuse(&format!("{LOCAL}?options=100%"), "%25");
    trial.differs(&format!("PGREQUIREPEER=x {LOCAL}"), "unlike libpq");

    let services = "# Ours\n[strict]\nsslmode=require\n\n[queues]\r\n  host=localhost\r\n\
                    port=$P\nuser=tester\nuser=later\ndbname=postgres\n[wrong]\nuser = tester\n";
    trial.write("etc/pg_service.conf", &trial.fill(services), 0o644);
    trial.both_connect("PGSYSCONFDIR=etc PGSERVICE=queues PGUSER=nobody ");
    trial.both_connect("PGSERVICEFILE=etc/pg_service.conf ?service=queues");
    trial.write(".pg_service.conf", &trial.fill(services), 0o644);
    trial.both_refuse("nobody@?service=queues", "\"nobody\" does not exist");
    trial.both_refuse(&format!("{LOCAL}?service=strict"), "does not support TLS");
    trial.both_refuse(&format!("{LOCAL}?service=wrong"), ".pg_service.conf:12");
}

#[test]
fn a_password_is_found_where_libpq_looks() {
    let mut trial = Trial::with_authority();
    let role = format!("CREATE ROLE queues LOGIN PASSWORD '{SECRET}'");
    trial.server.sql(&role);
    let certificate = trial.sign("own", "root", FOR_LOCALHOST, "");
    trial.restart(&certificate, "host all queues all scram-sha-256", &[]);
    let url = "queues@localhost:$P/postgres";
    trial.both_refuse(url, "asks for a password: put it in ~/.pgpass");
    trial.both_connect(&format!(
        "PGPASSWORD={SECRET} {url}?channel_binding=require"
    ));

    let lines = trial.fill(concat!(
        "#*:*:*:*:comment\n127.0.0.1:*:*:*:other\n*:1:*:*:other\n*:*:\\*:*:other\n",
        "localhost:$P:postgres:queues:s3\\:cr\\\\et\r\n*:*:*:queues:later\n"
    ));
    trial.write("passwords", &lines, 0o600);
    trial.both_connect(&format!("PGPASSFILE=passwords {url}"));
    trial.both_connect(&format!("{url}?passfile=passwords"));
    trial.write(".pgpass", &lines, 0o600);
    trial.both_connect(url);
    trial.both_refuse(&format!("PGPASSWORD=x {url}"), "authentication failed");
    trial.both_refuse("queues@127.0.0.1:$P/postgres", ".pgpass, with any spaces");
    trial.write(".pgpass", &lines, 0o640);
    trial.both_refuse(url, "chmod it to 0600");
    trial.both_connect(LOCAL);
    trial.write(".pgpass", "db:*:*:*:other", 0o600);
    trial.both_refuse(url, ".pgpass has no line for localhost:");
}

#[test]
fn each_mode_tries_what_libpqs_does() {
    let mut trial = Trial::with_authority();
    let roles = "CREATE ROLE plain LOGIN; CREATE ROLE secure LOGIN; CREATE ROLE localhost LOGIN";
    trial.server.sql(roles);
    let rules = "hostnossl all plain all trust\nhostssl all secure all trust\n\
                 hostssl all localhost all cert";
    let certificate = trial.sign("own", "root", "", "");
    trial.restart(&certificate, rules, &["ssl_max_protocol_version=TLSv1.2"]);
    let url = |user: &str, options: &str| format!("{user}@localhost:$P/postgres?{options}");
    for user in ["plain", "secure"] {
        trial.both_connect(&url(user, ""));
        trial.both_connect(&url(user, "sslmode=allow"));
    }
    trial.both_refuse(&url("plain", "sslmode=require"), "no pg_hba.conf entry");
    trial.both_refuse(&url("secure", "sslmode=disable"), "no encryption");
    let newest = "ssl_min_protocol_version=TLSv1.3";
    trial.both_refuse(&url("secure", newest), "shares no version");
    trial.both_connect(&url("tester", newest));

    // With a file of authorities, every mode that uses TLS checks the issuer.
    trial.write(".postgresql/root.crt", &trial.read("other.crt"), 0o644);
    trial.both_refuse(&url("tester", "sslmode=require"), ".postgresql/root.crt");
    trial.both_connect(&url("tester", ""));
    trial.write(".postgresql/root.crt", &trial.read("root.crt"), 0o644);
    trial.both_connect(&url("tester", "sslmode=verify-full"));

    let signed = url("localhost", "sslmode=require");
    trial.both_refuse(&signed, "valid client certificate");
    trial.both_connect(&format!("PGSSLCERT=own.crt PGSSLKEY=own.key {signed}"));
    trial.write(".postgresql/postgresql.crt", &certificate, 0o644);
    trial.both_refuse(&signed, "needs its key");
    trial.both_refuse(&format!("{signed}&sslkey=root.key"), "is not the key of");
    trial.write(".postgresql/postgresql.key", &trial.read("own.key"), 0o644);
    trial.both_refuse(&signed, "chmod it to 0600");
    trial.write(".postgresql/postgresql.key", &trial.read("own.key"), 0o600);
    trial.both_connect(&signed);
}

#[test]
fn a_certificate_names_the_host_as_libpq_wants() {
    let mut trial = Trial::with_authority();
    for (extensions, named, others) in [
        ("", "localhost LOCALHOST", "127.0.0.1"),
        ("basicConstraints=CA:FALSE", "localhost", "db.test"),
        ("basicConstraints=CA:TRUE", "localhost", "db.test"),
        (
            "subjectAltName=IP:127.0.0.1",
            "127.0.0.1 localhost",
            "127.0.0.2",
        ),
        (
            "subjectAltName=DNS:*.db.test,DNS:127.0.0.1",
            "one.db.test 127.0.0.1",
            "localhost db.test a.b.db.test",
        ),
    ] {
        let certificate = trial.sign("own", "root", extensions, "");
        trial.restart(&certificate, "", &[]);
        let url = |host| format!("tester@{host}:$P/postgres?hostaddr=127.0.0.1&{FULL}");
        for host in named.split(' ') {
            trial.both_connect(&url(host));
        }
        for host in others.split(' ') {
            trial.both_refuse(&url(host), &format!("not for {host}"));
            trial.both_connect(&url(host).replace("verify-full", "verify-ca"));
        }
        let foreign = format!("{LOCAL}?sslmode=verify-ca&sslrootcert=other.crt");
        trial.both_refuse(&foreign, "by a root authority in other.crt");
    }
}

#[test]
fn a_certificate_must_be_vouched_for_now() {
    let mut trial = Trial::with_authority();
    let url = format!("{LOCAL}?{FULL}");
    trial.openssl("req -x509 -key own.key -subj /CN=localhost -out self.crt");
    trial.restart(&trial.read("self.crt"), "", &[]);
    trial.both_connect(&url.replace("root.crt", "self.crt"));
    trial.both_refuse(&url, "root.crt");

    // An impostor has the root's name, and not its key.
    trial.openssl(&format!(
        "req -x509 {NEW_KEY} -keyout fake.key -subj /CN=root -out fake.crt"
    ));
    let for_clients = "basicConstraints=CA:TRUE\nextendedKeyUsage=clientAuth";
    for (issuer, extensions, options, cause) in [
        ("fake", "", "", "by a root authority"),
        ("fake", FOR_LOCALHOST, "", "by a root authority"),
        ("root", "", " -days -1", "expired"),
        (
            "root",
            FOR_LOCALHOST,
            " -days -1",
            "the server's certificate",
        ),
        ("root", for_clients, "", "not made for a server"),
    ] {
        let certificate = trial.sign("own", issuer, extensions, options);
        trial.restart(&certificate, "", &[]);
        trial.both_refuse(&url, cause);
        trial.both_connect(&format!("{LOCAL}?sslmode=require"));
    }

    trial.openssl(&format!(
        "req {NEW_KEY} -keyout link.key -subj /CN=link -out link.csr"
    ));
    let limited = "basicConstraints=CA:TRUE\nnameConstraints=permitted;DNS:db.test";
    let link = trial.sign("link", "root", limited, "");
    trial.openssl("req -new -key own.key -subj /CN=db.example -out far.csr");
    let certificate = trial.sign("far", "link", "basicConstraints=CA:FALSE", "");
    trial.restart(&(certificate + &link), "", &[]);
    let far = format!("tester@db.example:$P/postgres?hostaddr=127.0.0.1&{FULL}");
    trial.both_refuse(&far, "subjectAltName");

    let link = trial.sign("link", "root", "basicConstraints=CA:TRUE", "");
    trial.restart(&trial.sign("own", "link", FOR_LOCALHOST, ""), "", &[]);
    trial.both_refuse(&url, "by a root authority");
    trial.both_refuse(&url.replace("root.crt", "link.crt"), "by a root authority");
    trial.write("both.crt", &(link + &trial.read("root.crt")), 0o644);
    trial.both_connect(&url.replace("root.crt", "both.crt"));
}

#[test]
fn a_revoked_certificate_is_refused() {
    let mut trial = Trial::with_authority();
    trial.restart(&trial.sign("own", "root", FOR_LOCALHOST, ""), "", &[]);
    let settings = "[ca]\ndefault_ca=it\n[it]\ndatabase=index\ncrlnumber=number\ndefault_md=sha256";
    for (name, text) in [("ca.conf", settings), ("index", ""), ("number", "01")] {
        trial.write(name, text, 0o600);
    }
    let authority = "ca -config ca.conf -cert root.crt -keyfile root.key";
    let url = format!("PGSSLCRL=list {LOCAL}?{FULL}");
    trial.openssl(&format!("{authority} -gencrl -crldays 1 -out list"));
    trial.both_connect(&url);
    trial.openssl(&format!("{authority} -revoke own.crt"));
    trial.openssl(&format!("{authority} -gencrl -crldays 1 -out list"));
    trial.both_refuse(&url, "has been revoked");
    trial.write(".postgresql/root.crl", &trial.read("list"), 0o644);
    trial.both_refuse(&format!("{LOCAL}?{FULL}"), "has been revoked");
}

#[test]
fn beyond_loopback_only_the_url_waives_verifying() {
    // This address is not loopback's, and still leads to this machine.
    const FAR: &str = "tester@0.0.0.0:$P/postgres";
    const REMEDY: &str = "verify-full unless the URL itself names another";
    let mut trial = Trial::with_authority();
    trial.differs(FAR, REMEDY);
    trial.differs(&format!("PGSSLMODE=disable {FAR}"), REMEDY);
    trial.both_connect(&format!("{FAR}?sslmode=disable"));

    trial.restart(&trial.sign("own", "root", FOR_LOCALHOST, ""), "", &[]);
    trial.differs(FAR, "name its own in sslrootcert");
    trial.differs(&format!("{FAR}?sslrootcert=root.crt"), "not for 0.0.0.0");
    trial.both_connect(&format!("{FAR}?sslmode=require"));
    let named = format!("{LOCAL}?hostaddr=0.0.0.0");
    trial.both_connect(&format!("PGSSLROOTCERT=root.crt {named}"));
    trial.both_connect(&format!("SSL_CERT_FILE=root.crt {named}"));
}
