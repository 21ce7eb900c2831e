# The public names of the package. `__init__.py` parses this file to import each name on first use, so every
# import must have the form `from .module import Name as Name`.

from .advisor.advisor import TweetAdvisor as TweetAdvisor
from .advisor.paraphraser import ChatModel as ChatModel
from .arguments import ClassifierOptions as ClassifierOptions
from .arguments import DataOptions as DataOptions
from .arguments import GenerateOptions as GenerateOptions
from .arguments import LanguageModelOptions as LanguageModelOptions
from .arguments import ReadOptions as ReadOptions
from .arguments import UpdateOptions as UpdateOptions
from .data.inspection import Summary as Summary
from .data.inspection import inspect_tweets as inspect_tweets
from .data.loading import load_tweets as load_tweets
from .data.preparation import make_splits as make_splits
from .evaluation.evaluator import evaluate_classifier as evaluate_classifier
from .evaluation.outputs import ClassifierReport as ClassifierReport
from .evaluation.outputs import Evaluation as Evaluation
from .evaluation.outputs import LanguageModelReport as LanguageModelReport
from .evaluation.outputs import Update as Update
from .exceptions import UserError as UserError
from .hub import Upload as Upload
from .hub import push as push
from .inference.batch_scoring import score_file as score_file
from .inference.generation import TweetWriter as TweetWriter
from .inference.outputs import Comparison as Comparison
from .inference.outputs import Explanation as Explanation
from .inference.outputs import Improvement as Improvement
from .inference.outputs import Insights as Insights
from .inference.outputs import Neighbor as Neighbor
from .inference.outputs import Perplexity as Perplexity
from .inference.outputs import Prediction as Prediction
from .inference.outputs import Similar as Similar
from .inference.outputs import Suggestion as Suggestion
from .inference.scorer import TweetScorer as TweetScorer
from .initialization.builder import warm_start as warm_start
from .models import NNLMConfig as NNLMConfig
from .models import NNLMForCausalLM as NNLMForCausalLM
from .models import NNLMModel as NNLMModel
from .models import TweetTransformerConfig as TweetTransformerConfig
from .models import TweetTransformerForSequenceClassification as TweetTransformerForSequenceClassification
from .models import TweetTransformerModel as TweetTransformerModel
from .onnx_export import export_onnx as export_onnx
from .tokenization.tokenizer import train_tokenizer as train_tokenizer
from .training.classifier.train import train_classifier as train_classifier
from .training.classifier.update import update_classifier as update_classifier
from .training.nnlm.train import train_nnlm as train_nnlm

__version__: str
