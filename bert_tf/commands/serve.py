"""Serve a model or an index to the clients of TF Serving, OpenAI and Cohere, with a page.

bert-tf serve --model_dir=served --grpc_port=8500
bert-tf serve --index_dir=index
"""

from bert_tf.commands.flags import Flags, names_in
from bert_tf.commands.unused import refuse_typed
from bert_tf.errors import UserError
from bert_tf.search.options import RankingOptions, ServedIndexOptions
from bert_tf.server.access import Access
from bert_tf.server.options import ServerOptions

GROUPS = (ServerOptions, ServedIndexOptions, RankingOptions)


def run(flags: Flags) -> None:
    options = flags[ServerOptions]
    index_dir = flags[ServedIndexOptions].index_dir
    if not (options.model_dir or index_dir):
        raise UserError("--model_dir is required: an export or a run folder. Or give --index_dir.")
    if not index_dir:
        refuse_typed(flags, names_in([RankingOptions]), "is for search, which needs --index_dir")
    if not flags[RankingOptions].reranker:
        refuse_typed(flags, ["rerank_depth"], "is for --reranker")
    if not options.model_dir:
        refuse_typed(flags, ["model_name"], "names the model of --model_dir, and there is none")
        refuse_typed(flags, ["grpc_port"], "serves the model of --model_dir, and there is none")
    Access(options)  # It refuses an open address before any model is loaded.

    from bert_tf.server.app import App
    from bert_tf.server.listening import serve

    routes = []
    if index_dir:
        from bert_tf.search.routes import search_routes

        routes = search_routes(index_dir, flags[RankingOptions], options)
    serve(App(options, routes))
