"""Retention on buckets with versioning or Object Lock, and with the permissions of docs/files.md."""

import json
import re

import boto3
import pytest
from reliability_helpers import MIB, count_rows
from s3_proxy import S3Proxy

from harness import ROOT, assert_success, make_unique_name, wait_until

SHORT_RETENTION_SETTINGS = {"A2A_RETENTION": 0.3, "A2A_SWEEP_INTERVAL": 0.1}
# One file for PutObject, and one for a multipart upload.
CONTENTS = [b"small", bytes(6 * MIB)]
OBJECT_ACTIONS = ["s3:PutObject", "s3:GetObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]


def create_bucket(s3, is_versioned=True, **options):
    bucket = make_unique_name("bucket")
    s3.create_bucket(Bucket=bucket, **options)
    if is_versioned:
        s3.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    return bucket


def list_versions(s3, bucket):
    """Returns the object versions and the delete markers."""
    response = s3.list_object_versions(Bucket=bucket)
    return response.get("Versions", []), response.get("DeleteMarkers", [])


def assume_role(stores, policy):
    """Returns the hub settings for temporary MinIO credentials that are restricted to `policy`."""
    root_credentials = {"aws_access_key_id": "hub-tests", "aws_secret_access_key": stores.password}
    sts = boto3.client("sts", endpoint_url=stores.s3_endpoint, region_name="us-east-1", **root_credentials)
    role = {"RoleArn": "arn:minio:iam:::role/hub", "RoleSessionName": "hub"}
    credentials = sts.assume_role(**role, Policy=json.dumps(policy))["Credentials"]
    return {
        "AWS_ACCESS_KEY_ID": credentials["AccessKeyId"],
        "AWS_SECRET_ACCESS_KEY": credentials["SecretAccessKey"],
        "AWS_SESSION_TOKEN": credentials["SessionToken"],
    }


def read_documented_policy(bucket):
    [policy] = re.findall(r"```json\n(.*?)```", (ROOT / "docs/files.md").read_text(), re.DOTALL)
    return json.loads(policy.replace("my-hub", bucket))


def create_task_with_files(hub):
    """Returns the executor, its open task, and the URLs of the task's files, whose contents are `CONTENTS`."""
    caller, executor = hub.register_pair()
    task = caller.send(executor)
    urls = [executor.upload(task, content, f"{index}.bin")["url"] for index, content in enumerate(CONTENTS)]
    assert [caller.get(url).content for url in urls] == CONTENTS
    return executor, task, urls


def wait_for_empty_bucket(s3, hub):
    wait_until(lambda: count_rows(hub, "artifacts.file") == 0, description="the files to be deleted")
    assert list_versions(s3, hub.settings["A2A_S3_BUCKET"]) == ([], [])


def test_retention_deletes_every_version_and_delete_marker_with_the_documented_policy(make_hub, stores, s3):
    bucket = create_bucket(s3)
    credentials = assume_role(stores, read_documented_policy(bucket))
    hub = make_hub(A2A_S3_BUCKET=bucket, **credentials, **SHORT_RETENTION_SETTINGS)
    executor, task, _ = create_task_with_files(hub)
    key = list_versions(s3, bucket)[0][0]["Key"]
    s3.delete_object(Bucket=bucket, Key=key)
    s3.put_object(Bucket=bucket, Key=key, Body=b"second version")
    s3.put_object(Bucket=bucket, Key=f"{key}.unrelated", Body=b"same prefix")

    executor.update_task(task, "completed")

    wait_until(lambda: count_rows(hub, "artifacts.file") == 0, description="the files to be deleted")
    versions, delete_markers = list_versions(s3, bucket)
    assert ([version["Key"] for version in versions], delete_markers) == ([f"{key}.unrelated"], [])


def test_retention_deletes_the_versions_from_before_versioning_was_suspended(make_hub, s3):
    bucket = create_bucket(s3)
    hub = make_hub(A2A_S3_BUCKET=bucket, **SHORT_RETENTION_SETTINGS)
    executor, task, _ = create_task_with_files(hub)
    s3.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Suspended"})
    executor.upload(task, b"null version")
    executor.update_task(task, "completed")
    wait_for_empty_bucket(s3, hub)


def test_an_unversioned_bucket_needs_only_object_permissions(make_hub, stores, s3):
    bucket = create_bucket(s3, is_versioned=False)
    statement = {"Effect": "Allow", "Action": OBJECT_ACTIONS, "Resource": f"arn:aws:s3:::{bucket}/*"}
    credentials = assume_role(stores, {"Version": "2012-10-17", "Statement": [statement]})
    hub = make_hub(A2A_S3_BUCKET=bucket, **credentials, **SHORT_RETENTION_SETTINGS)
    executor, task, _ = create_task_with_files(hub)
    executor.update_task(task, "completed")
    wait_for_empty_bucket(s3, hub)


@pytest.fixture
def proxy(stores, auto_close):
    return auto_close(S3Proxy(stores.s3_port))


def test_a_locked_file_releases_its_quota_and_is_deleted_after_the_lock_ends(make_hub, s3, proxy):
    bucket = create_bucket(s3, ObjectLockEnabledForBucket=True)
    lock_rule = {"DefaultRetention": {"Mode": "GOVERNANCE", "Days": 1}}
    s3.put_object_lock_configuration(
        Bucket=bucket, ObjectLockConfiguration={"ObjectLockEnabled": "Enabled", "Rule": lock_rule}
    )
    hub = make_hub(A2A_S3_ENDPOINT=proxy.url, A2A_S3_BUCKET=bucket, **SHORT_RETENTION_SETTINGS)
    executor, task, urls = create_task_with_files(hub)

    def get_used_bytes():
        limits = assert_success(hub.get(f"/relay/admin/tenants/{executor.owner}/limits", hub.admin_token))
        return limits["limits"]["storageBytes"]["used"]

    def count_deletion_attempts(version):
        """Counts DeleteObject and DeleteObjects requests."""
        version_id = version["VersionId"]
        return sum(
            request.query.get("versionId") == [version_id] or version_id.encode() in request.body
            for request in proxy.requests
        )

    wait_until(lambda: get_used_bytes() > sum(map(len, CONTENTS)), description="the files to be charged")
    locked_versions, _ = list_versions(s3, bucket)
    executor.update_task(task, "completed")
    wait_until(lambda: get_used_bytes() == 0, description="the quota to be released")
    wait_until(lambda: min(map(count_deletion_attempts, locked_versions)) >= 3, description="deletion retries")

    versions, delete_markers = list_versions(s3, bucket)
    assert len(versions) == len(CONTENTS) >= len(delete_markers)
    assert [executor.get(url).status_code for url in urls] == [404, 404]

    for version in locked_versions:
        version_options = {"Bucket": bucket, "Key": version["Key"], "VersionId": version["VersionId"]}
        s3.put_object_retention(**version_options, Retention={}, BypassGovernanceRetention=True)
    wait_for_empty_bucket(s3, hub)
    # The quota is not released a second time.
    executor.upload(None, bytes(1000))
    wait_until(lambda: get_used_bytes() >= 1000, description="a new file to be charged in full")
