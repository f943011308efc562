import base64

import grpc
import pytest

from bert_tf import UserError
from bert_tf.server.access import Access
from bert_tf.server.messages import message
from bert_tf.server.options import ServerOptions
from tests.serving import PREDICT, serving
from tests.support import ROOT

ONNX = ROOT / "tests/data/release_1/int8"
BODY = {"instances": ["a"]}


def test_on_loopback_only_local_names_and_the_own_origin_are_served():
    with serving(ONNX) as server:
        for headers, status in [
            ({"Host": "LocalHost:8501"}, 200),
            ({"Host": "[::1]:8501", "Origin": "http://[::1]:8501"}, 200),
            ({"Host": "bert.localhost"}, 200),
            ({"Origin": server.url}, 200),
            ({"Host": "rebound.example:8501"}, 403),
            ({"Host": "localhost.example"}, 403),
            ({"Host": "127.0.0.1.example"}, 403),
            ({"Host": "notlocalhost"}, 403),
            ({"Origin": "http://other.example"}, 403),
            ({"Origin": "http://127.0.0.1:1"}, 403),
            ({"Origin": "null"}, 403),
        ]:
            for path, body in ((PREDICT, BODY), ("/", None), ("/metrics", None)):
                assert server.ask(path, body, headers).status == status, (path, headers)


def test_with_a_key_all_but_health_needs_it(monkeypatch):
    monkeypatch.setenv("BERT_TF_API_KEY", "s3:cret\n")
    with serving(ONNX, grpc_port=0) as server, grpc.insecure_channel(server.grpc) as channel:
        for authorization, status in [
            ("Bearer s3:cret", 200),
            (f"Basic {base64.b64encode(b'anyone:s3:cret').decode()}", 200),
            *(
                (wrong, 401)
                for wrong in ("", "Bearer", "Bearer s3", "s3:cret", "Basic é", "Bearer é")
            ),
        ]:
            headers = {"Authorization": authorization, "Host": "proxy.example"}
            for path, body in ((PREDICT, BODY), ("/", None), ("/metrics", None)):
                assert server.ask(path, body, headers).status == status, (path, authorization)
        assert server.ask("/").headers["WWW-Authenticate"].startswith("Basic")
        assert server.ask("/health").status == 200

        status = channel.unary_unary("/tensorflow.serving.ModelService/GetModelStatus")
        request = message("GetModelStatusRequest")(model_spec={"name": "bert"}).SerializeToString()
        assert status(request, metadata=[("authorization", "Bearer s3:cret")])
        with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            status(request)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "server.example"])
def test_another_address_needs_a_key_unless_that_is_declined(host, monkeypatch):
    with pytest.raises(UserError, match=r"BERT_TF_API_KEY.*--norequire_api_key"):
        Access(ServerOptions(host=host))
    declined = ServerOptions(host=host, require_api_key=False)
    Access(declined).check_browser({"Host": "server.example"})
    with pytest.raises(UserError, match="may not ask"):
        Access(declined).check_browser({"Host": "server.example", "Origin": "http://a.example"})
    monkeypatch.setenv("BERT_TF_API_KEY", "")
    with pytest.raises(UserError, match="is empty"):
        Access(ServerOptions())
    monkeypatch.setenv("BERT_TF_API_KEY", "secret")
    with pytest.raises(UserError, match="Bearer KEY"):
        Access(ServerOptions(host=host)).check_key("")
    with pytest.raises(UserError, match="Unset it"):
        Access(declined)
