from .api import build_index as build_index
from .api import embed as embed
from .api import fill_mask as fill_mask
from .api import fine_tune as fine_tune
from .api import load_encoder as load_encoder
from .api import load_tokenizer as load_tokenizer
from .api import show_attention as show_attention
from .checkpoints.keras_nlp.backbone import from_keras_nlp as from_keras_nlp
from .checkpoints.keras_nlp.backbone import to_keras_nlp as to_keras_nlp
from .errors import UserError as UserError
from .estimators import TextClassifier as TextClassifier
from .estimators import TextRegressor as TextRegressor
from .inference.loading import load as load
from .inference.predictor import Predictor as Predictor
from .model.config import BertConfig as BertConfig
from .model.encoder import Encoder as Encoder
from .readers.example import Example as Example
from .search.index import Index as Index
from .text.tokenizer import Tokenizer as Tokenizer

__version__: str
