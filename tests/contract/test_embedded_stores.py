"""The rules of DynamoDB, S3 and SNS that the embedded AWS adds to moto."""

import json

import pytest
from botocore.exceptions import ClientError

from redriver.local.aws import EmbeddedAws
from redriver.local.clock import ManualClock
from redriver.local.provision import TABLE_SHAPE

TABLE = "ledger"


@pytest.fixture(scope="module")
def server():
    with EmbeddedAws(ManualClock()) as running:
        yield running


@pytest.fixture
def aws(server):
    server.reset()
    return server


@pytest.fixture
def dynamodb(aws):
    aws.client("dynamodb").create_table(TableName=TABLE, **TABLE_SHAPE)
    return aws.client("dynamodb")


def key(name):
    return {"pk": {"S": name}, "sk": {"S": "-"}}


def put(name, **attributes):
    return {"Put": {"TableName": TABLE, "Item": {**key(name), **attributes}}}


def increment(name):
    expression = {"UpdateExpression": "ADD n :one", "ExpressionAttributeValues": {":one": {"N": "1"}}}
    return {"Update": {"TableName": TABLE, "Key": key(name), **expression}}


def counts(dynamodb):
    return {item["pk"]["S"]: item.get("n", {}).get("N") for item in dynamodb.scan(TableName=TABLE)["Items"]}


def stream_events(aws):
    arn = aws.client("dynamodb").describe_table(TableName=TABLE)["Table"]["LatestStreamArn"]
    streams = aws.client("dynamodbstreams")
    [shard] = streams.describe_stream(StreamArn=arn)["StreamDescription"]["Shards"]
    start = streams.get_shard_iterator(
        StreamArn=arn, ShardId=shard["ShardId"], ShardIteratorType="TRIM_HORIZON"
    )
    return [
        each["eventName"] for each in streams.get_records(ShardIterator=start["ShardIterator"])["Records"]
    ]


def test_a_request_token_deduplicates_for_ten_minutes(aws, dynamodb):
    for wait, count in ((0, "1"), (599, "1"), (1, "2")):
        aws.clock.advance(wait)
        dynamodb.transact_write_items(TransactItems=[increment("a")], ClientRequestToken="t")
        assert counts(dynamodb) == {"a": count}
    with pytest.raises(dynamodb.exceptions.IdempotentParameterMismatchException):
        dynamodb.transact_write_items(TransactItems=[increment("b")], ClientRequestToken="t")
    with pytest.raises(ClientError, match="ValidationException"):
        dynamodb.transact_write_items(TransactItems=[increment("b")], ClientRequestToken="t" * 37)


def test_a_cancelled_transaction_changes_nothing_and_can_be_repeated(aws, dynamodb):
    dynamodb.transact_write_items(TransactItems=[put(name, n={"N": "1"}) for name in "abcd"])
    check = {
        "ConditionExpression": "attribute_not_exists(pk)",
        "ReturnValuesOnConditionCheckFailure": "ALL_OLD",
    }
    actions = [
        increment("a"),
        put("b"),
        {"Delete": {"TableName": TABLE, "Key": key("c")}},
        {"ConditionCheck": {"TableName": TABLE, "Key": key("d"), **check}},
        put("e"),
    ]
    with pytest.raises(dynamodb.exceptions.TransactionCanceledException) as caught:
        dynamodb.transact_write_items(TransactItems=actions, ClientRequestToken="t")
    reasons = caught.value.response["CancellationReasons"]
    assert [reason["Code"] for reason in reasons] == [
        "None",
        "None",
        "None",
        "ConditionalCheckFailed",
        "None",
    ]
    assert reasons[3]["Item"]["n"] == {"N": "1"}
    assert counts(dynamodb) == dict.fromkeys("abcd", "1")
    assert stream_events(aws) == ["INSERT"] * 4

    dynamodb.delete_item(TableName=TABLE, Key=key("d"))
    dynamodb.transact_write_items(TransactItems=actions, ClientRequestToken="t")
    assert counts(dynamodb) == {"a": "2", "b": None, "e": None}


def test_an_invalid_transaction_changes_nothing(dynamodb):
    with pytest.raises(ClientError, match="multiple operations on one item"):
        dynamodb.transact_write_items(TransactItems=[put("a"), increment("a")])
    assert counts(dynamodb) == {}


def test_a_transaction_does_not_copy_items_that_it_does_not_touch(dynamodb, monkeypatch):
    dynamodb.put_item(TableName=TABLE, Item=key("bystander"))
    copied = []
    monkeypatch.setattr(
        "moto.dynamodb.models.dynamo_type.Item.__deepcopy__", lambda item, _: copied.append(item)
    )
    dynamodb.transact_write_items(TransactItems=[put("a")])
    assert copied == []


@pytest.mark.parametrize(
    "data", [{"S": "é" * 205_000}, {"B": b"x" * 410_000}, {"L": [{"S": "x" * 1000}] * 410}]
)
def test_an_item_over_400_kb_is_refused_by_every_write(dynamodb, data):
    item = {**key("a"), "d": data}
    update = {"UpdateExpression": "SET d = :d", "ExpressionAttributeValues": {":d": data}}
    dynamodb.put_item(TableName=TABLE, Item=key("a"))
    for write in (
        lambda: dynamodb.put_item(TableName=TABLE, Item=item),
        lambda: dynamodb.update_item(TableName=TABLE, Key=key("a"), **update),
        lambda: dynamodb.transact_write_items(TransactItems=[put("a", d=data)]),
        lambda: dynamodb.batch_write_item(RequestItems={TABLE: [{"PutRequest": {"Item": item}}]}),
    ):
        with pytest.raises(ClientError, match="exceeded the maximum allowed size"):
            write()
    assert dynamodb.scan(TableName=TABLE)["Items"] == [key("a")]


def test_a_transaction_holds_4_mb(dynamodb):
    with pytest.raises(ClientError, match="4 MB"):
        dynamodb.transact_write_items(TransactItems=[put(str(n), d={"S": "x" * 390_000}) for n in range(11)])


def test_a_batch_holds_25_writes_or_100_reads(dynamodb):
    writes = [{"PutRequest": {"Item": key(str(n))}} for n in range(26)]
    with pytest.raises(ClientError, match="ValidationException"):
        dynamodb.batch_write_item(RequestItems={TABLE: writes})
    with pytest.raises(ClientError, match="ValidationException"):
        dynamodb.batch_get_item(RequestItems={TABLE: {"Keys": [key(str(n)) for n in range(101)]}})
    dynamodb.batch_write_item(RequestItems={TABLE: writes[:25]})
    assert len(counts(dynamodb)) == 25


def test_s3_limits_keys_and_metadata_in_bytes(aws):
    s3 = aws.client("s3")
    s3.create_bucket(Bucket="parked")
    s3.put_object(Bucket="parked", Key="é" * 512, Body=b"kept")
    with pytest.raises(ClientError, match="KeyTooLongError"):
        s3.put_object(Bucket="parked", Key="é" * 512 + "x", Body=b"")
    with pytest.raises(ClientError, match="MetadataTooLarge"):
        s3.put_object(Bucket="parked", Key="a", Body=b"", Metadata={"note": "x" * 2045})
    with pytest.raises(ClientError, match="PreconditionFailed"):
        s3.put_object(Bucket="parked", Key="é" * 512, Body=b"", IfNoneMatch="*")
    assert s3.get_object(Bucket="parked", Key="é" * 512)["Body"].read() == b"kept"


@pytest.mark.parametrize(
    "fields",
    [
        *({"Subject": bad} for bad in ("", "x" * 100, "a\nb", "a\x1b")),
        {"Message": "é" * 131_073},
        {"Message": ""},
    ],
)
def test_sns_refuses_bad_subjects_and_sizes(aws, fields):
    sns = aws.client("sns")
    topic = sns.create_topic(Name="alerts")["TopicArn"]
    with pytest.raises(sns.exceptions.InvalidParameterException):
        sns.publish(TopicArn=topic, **{"Message": "x", **fields})


def test_a_topic_delivers_to_a_subscribed_queue_once(aws):
    sns, sqs = aws.client("sns"), aws.client("sqs")
    topic = sns.create_topic(Name="alerts")["TopicArn"]
    url = sqs.create_queue(QueueName="inbox")["QueueUrl"]
    sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint="arn:aws:sqs:us-east-1:123456789012:inbox")
    subjects = ["é" * 99, "second"]
    for subject in subjects:
        sns.publish(TopicArn=topic, Subject=subject, Message="x" * 200_000)
    messages = sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10)["Messages"]
    assert [json.loads(message["Body"])["Subject"] for message in messages] == subjects


def test_raw_topic_delivery_keeps_binary_attributes(aws):
    sns, sqs = aws.client("sns"), aws.client("sqs")
    topic = sns.create_topic(Name="orders")["TopicArn"]
    url = sqs.create_queue(QueueName="inbox")["QueueUrl"]
    inbox = "arn:aws:sqs:us-east-1:123456789012:inbox"
    sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=inbox, Attributes={"RawMessageDelivery": "true"})
    attributes = {"blob": {"DataType": "Binary", "BinaryValue": b"\x00\xff"}}
    sns.publish(TopicArn=topic, Message="x", MessageAttributes=attributes)
    [message] = sqs.receive_message(QueueUrl=url, MessageAttributeNames=["All"])["Messages"]
    assert (message["Body"], message["MessageAttributes"]) == ("x", attributes)
