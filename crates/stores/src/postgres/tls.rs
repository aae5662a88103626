//! libpq's `sslmode` rules, on rustls.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls13_signature_with_raw_key};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, SignatureVerificationAlgorithm, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::{Certificate, Version};

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub enum TlsMode {
    #[default]
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Default)]
pub struct TlsSettings {
    pub mode: TlsMode,
    /// `None` selects the system's certificates.
    root_path: Option<PathBuf>,
    /// The paths of the client's certificate and key.
    client_paths: Option<(PathBuf, PathBuf)>,
}

#[derive(Debug)]
struct ServerVerifier {
    mode: TlsMode,
    root_certificates: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl TlsMode {
    pub fn to_driver_mode(self) -> SslMode {
        match self {
            Self::Disable => SslMode::Disable,
            Self::Prefer => SslMode::Prefer,
            _ => SslMode::Require,
        }
    }
}

fn read_certificates(parameter: &str, path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let certificates: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read {parameter} {}", path.display()))?;
    ensure!(!certificates.is_empty(), "{parameter} {} contains no PEM certificate", path.display());
    Ok(certificates)
}

impl TlsSettings {
    pub fn new(
        mode: Option<&str>,
        root_certificate: Option<String>,
        certificate: Option<String>,
        key: Option<String>,
        home_directory: Option<&str>,
    ) -> anyhow::Result<Self> {
        let resolve_path = |path: Option<String>, default_name| {
            let default_path = home_directory.map(|home| Path::new(home).join(".postgresql").join(default_name));
            path.map(PathBuf::from).or(default_path.filter(|path| path.exists()))
        };
        let uses_system_roots = root_certificate.as_deref() == Some("system");
        let root_path = resolve_path(root_certificate, "root.crt").filter(|_| !uses_system_roots);
        let mode = match mode {
            None | Some("verify-full") if uses_system_roots => TlsMode::VerifyFull,
            _ if uses_system_roots => bail!("sslrootcert=system requires sslmode=verify-full"),
            Some("disable") => TlsMode::Disable,
            None | Some("allow" | "prefer") => TlsMode::Prefer,
            Some("require") if root_path.is_none() => TlsMode::Require,
            // A public CA issues certificates to anyone, so with its roots only the host name identifies the server.
            Some("require" | "verify-ca") if root_path.is_some() => TlsMode::VerifyCa,
            Some("verify-ca" | "verify-full") => TlsMode::VerifyFull,
            Some(_) => bail!("sslmode must be one of disable, allow, prefer, require, verify-ca, verify-full"),
        };
        let client_paths = match (resolve_path(certificate, "postgresql.crt"), resolve_path(key, "postgresql.key")) {
            (Some(_), None) => bail!("sslcert requires sslkey"),
            (certificate, key) => certificate.zip(key).filter(|_| mode != TlsMode::Disable),
        };
        Ok(Self { mode, root_path, client_paths })
    }

    pub fn check_files(&self) -> anyhow::Result<()> {
        self.build_connector().map(drop)
    }

    /// Reads the files, so that a renewed certificate applies to the next connection.
    pub fn build_connector(&self) -> anyhow::Result<MakeRustlsConnect> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let root_certificates = match &self.root_path {
            _ if self.mode < TlsMode::VerifyCa => Vec::new(),
            Some(path) => read_certificates("sslrootcert", path)?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        let verifier = ServerVerifier {
            mode: self.mode,
            root_certificates,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match &self.client_paths {
            None => builder.with_no_client_auth(),
            Some((certificate_path, key_path)) => {
                let key = PrivateKeyDer::from_pem_file(key_path).with_context(|| {
                    format!("cannot read an unencrypted PEM key from sslkey {}", key_path.display())
                })?;
                // `with_client_auth_cert` would reject the X.509 v1 certificates that `openssl x509 -req` creates.
                let chain = read_certificates("sslcert", certificate_path)?;
                let certified_key = CertifiedKey::new(chain, provider.key_provider.load_private_key(key)?);
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(certified_key)))
            }
        };
        config.alpn_protocols = vec![b"postgresql".into()];
        Ok(MakeRustlsConnect::new(config))
    }
}

fn parse_certificate(certificate: &CertificateDer<'_>) -> Result<Certificate, rustls::Error> {
    Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding.into())
}

/// Unlike web clients, libpq uses the common name of a certificate that has no alternative names.
fn check_host_name(certificate: &CertificateDer<'_>, host: &ServerName<'_>) -> Result<(), rustls::Error> {
    let parsed_certificate = parse_certificate(certificate)?;
    let contents = parsed_certificate.tbs_certificate();
    let common_name = contents.subject().common_name().ok().flatten();
    match (contents.get_extension::<SubjectAltName>(), common_name) {
        (Ok(None), Some(name)) if name.value().eq_ignore_ascii_case(&host.to_str()) => Ok(()),
        _ => verify_server_name(&ParsedCertificate::try_from(certificate)?, host),
    }
}

fn check_expiry(certificate: &Certificate, now: UnixTime) -> Result<(), rustls::Error> {
    let expiry_time = certificate.tbs_certificate().validity().not_after.to_unix_duration();
    if now.as_secs() <= expiry_time.as_secs() { Ok(()) } else { Err(CertificateError::Expired.into()) }
}

fn is_signed_by(
    signer: &Certificate,
    algorithms: &[&dyn SignatureVerificationAlgorithm],
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key = signer.tbs_certificate().subject_public_key_info().subject_public_key.raw_bytes();
    algorithms.iter().any(|algorithm| algorithm.verify_signature(key, message, signature).is_ok())
}

impl ServerVerifier {
    fn is_issued_by(&self, certificate: &Certificate, issuer: &Certificate) -> bool {
        let (contents, signature) = (certificate.tbs_certificate(), certificate.signature().raw_bytes());
        contents.issuer() == issuer.tbs_certificate().subject()
            && contents.to_der().is_ok_and(|message| is_signed_by(issuer, self.algorithms.all, &message, signature))
    }

    /// rustls rejects two kinds of certificate that the Postgres manual's commands create: a self-signed one that is
    /// marked as a CA, and one of X.509 v1. The latter is accepted only if a root certificate has issued it.
    fn check_chain(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<(), rustls::Error> {
        let parsed_certificate = parse_certificate(certificate)?;
        if self.root_certificates.contains(certificate) {
            return check_expiry(&parsed_certificate, now);
        }
        if parsed_certificate.tbs_certificate().version() == Version::V1 {
            let is_issuer = |root: Certificate| self.is_issued_by(&parsed_certificate, &root);
            let has_issuer =
                self.root_certificates.iter().filter_map(|root| parse_certificate(root).ok()).any(is_issuer);
            return if has_issuer {
                check_expiry(&parsed_certificate, now)
            } else {
                Err(CertificateError::UnknownIssuer.into())
            };
        }
        let (mut roots, certificate) = (RootCertStore::empty(), ParsedCertificate::try_from(certificate)?);
        roots.add_parsable_certificates(self.root_certificates.iter().cloned());
        verify_server_cert_signed_by_trust_anchor(&certificate, &roots, intermediates, now, self.algorithms.all)
    }
}

/// The handshake signatures are verified with the certificate's key alone, which also works for X.509 v1.
impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.mode >= TlsMode::VerifyCa {
            self.check_chain(certificate, intermediates, now)?;
        }
        if self.mode == TlsMode::VerifyFull {
            check_host_name(certificate, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = self
            .algorithms
            .mapping
            .iter()
            .find(|(scheme, _)| *scheme == signature.scheme)
            .map_or(&[][..], |(_, algorithms)| algorithms);
        let is_valid = is_signed_by(&parse_certificate(certificate)?, algorithms, message, signature.signature());
        if is_valid { Ok(HandshakeSignatureValid::assertion()) } else { Err(CertificateError::BadSignature.into()) }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let key = parse_certificate(certificate)?.tbs_certificate().subject_public_key_info().to_der();
        let key = key.map_err(|_| CertificateError::BadEncoding)?;
        verify_tls13_signature_with_raw_key(message, &key.into(), signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mode_depends_on_the_root_certificate() {
        for (mode, root_certificate, expected_mode) in [
            (None, None, Some(TlsMode::Prefer)),
            (Some("require"), None, Some(TlsMode::Require)),
            (Some("require"), Some("/ca"), Some(TlsMode::VerifyCa)),
            (Some("verify-ca"), Some("/ca"), Some(TlsMode::VerifyCa)),
            (Some("verify-ca"), None, Some(TlsMode::VerifyFull)),
            (None, Some("system"), Some(TlsMode::VerifyFull)),
            (Some("require"), Some("system"), None),
        ] {
            let settings = TlsSettings::new(mode, root_certificate.map(String::from), None, None, None);
            assert_eq!(settings.ok().map(|settings| settings.mode), expected_mode, "{mode:?} {root_certificate:?}");
        }
    }
}
