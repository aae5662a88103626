"""A temporary certificate authority."""

from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from harness import make_unique_name


def _build_name(common_name):
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


class CertificateAuthority:
    def __init__(self):
        self._name, self._key = _build_name(make_unique_name("authority")), ec.generate_private_key(ec.SECP256R1())
        self.pem = self._sign_certificate(self._name, self._key, x509.BasicConstraints(ca=True, path_length=0))

    def issue_certificate(self, host):
        """Returns a private key and its certificate for `host` as PEM, valid for server and client authentication."""
        key = ec.generate_private_key(ec.SECP256R1())
        key_usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH])
        certificate = self._sign_certificate(
            _build_name(host), key, key_usage, x509.SubjectAlternativeName([x509.DNSName(host)])
        )
        return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()), certificate

    def install_files(self, symlink_path, host):
        """Atomically points `symlink_path` at a new directory of TLS files, as Kubernetes does for a mounted Secret."""
        directory = symlink_path.with_name(make_unique_name("version"))
        directory.mkdir()
        key, certificate = self.issue_certificate(host)
        pem_files = {"KEY": key, "CERT": certificate, "CA": self.pem}
        for name, content in pem_files.items():
            (directory / name).write_bytes(content)
        temporary_link = symlink_path.with_name("pending")
        temporary_link.symlink_to(directory)
        temporary_link.replace(symlink_path)
        return {f"A2A_INTERNAL_TLS_{name}": symlink_path / name for name in pem_files}

    def _sign_certificate(self, subject, key, *extensions):
        now, one_day = datetime.now(UTC), timedelta(days=1)
        builder = x509.CertificateBuilder(
            self._name, subject, key.public_key(), x509.random_serial_number(), now - one_day, now + one_day
        )
        for extension in extensions:
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        return builder.sign(self._key, hashes.SHA256()).public_bytes(Encoding.PEM)
