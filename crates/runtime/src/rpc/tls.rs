//! Mutual TLS between the services. The files are read for each connection, so that renewing them needs no restart.

use std::path::PathBuf;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use crate::Settings;

const PATH_VARIABLES: [&str; 3] = ["A2A_INTERNAL_TLS_CERT", "A2A_INTERNAL_TLS_KEY", "A2A_INTERNAL_TLS_CA"];

#[derive(Clone)]
pub struct Tls([PathBuf; 3]);

impl Tls {
    pub fn from_settings(settings: &Settings) -> Option<Self> {
        PATH_VARIABLES.map(|name| settings.get_text(name)).into_iter().flatten().next()?;
        let tls = Self(PATH_VARIABLES.map(|name| settings.get_required_text(name).into()));
        let mut is_readable = true;
        for (name, path) in PATH_VARIABLES.iter().zip(&tls.0) {
            if let Err(error) = std::fs::read(path) {
                settings.report_error(name, format!("cannot be read: {error}"));
                is_readable = false;
            }
        }
        if is_readable && let Err(error) = tls.build_acceptor() {
            settings.report_error(
                &PATH_VARIABLES.join(", "),
                format!("must contain a certificate, its key and its CA, in PEM: {error}"),
            );
        }
        Some(tls)
    }

    fn read_files(&self) -> std::io::Result<[Vec<u8>; 3]> {
        let [certificate, key, ca_pem] = self.0.each_ref().map(std::fs::read);
        Ok([certificate?, key?, ca_pem?])
    }

    pub fn build_client_config(&self, server_name: &str) -> std::io::Result<ClientTlsConfig> {
        let [certificate, key, ca_pem] = self.read_files()?;
        let config = ClientTlsConfig::new().domain_name(server_name).ca_certificate(Certificate::from_pem(ca_pem));
        Ok(config.identity(Identity::from_pem(certificate, key)))
    }

    pub fn build_acceptor(&self) -> anyhow::Result<TlsAcceptor> {
        let ([chain, key, ca_pem], mut roots) = (self.read_files()?, RootCertStore::empty());
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&ca_pem).flatten());
        let chain = CertificateDer::pem_slice_iter(&chain).collect::<Result<_, _>>()?;
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let client_verifier = WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider.clone()).build()?;
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(client_verifier)
            .with_single_cert(chain, PrivateKeyDer::from_pem_slice(&key)?)?;
        config.alpn_protocols = vec![b"h2".into()];
        Ok(Arc::new(config).into())
    }
}
