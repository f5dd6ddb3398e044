"""garage's names that have no counterpart, with the nearest thing to each."""

_NEAREST = {
    'DDPG': 'TD3, which is DDPG with twin critics and delayed updates',
    'VPG NPO TNPG ERWR REPS CEM CMAES': 'PPO or TRPO',
    'DQN': 'PPO with a CategoricalMLPPolicy',
    'BC': 'load_policy, which gives a Keras model to fit',
    'MAML MAMLVPG': 'MAMLPPO or MAMLTRPO',
    'TENPO NPOTaskEmbedding': 'TEPPO',
    'CategoricalCNNPolicy DiscreteCNNPolicy': 'CategoricalMLPPolicy with a Keras CNN as its trunk=',
    'GaussianCNNBaseline': "RecurrentBaseline, a value head on the policy's own trunk=",
    'ContinuousCNNQFunction': 'ContinuousMLPQFunction with a Keras CNN as its trunk=',
    'DiscreteMLPQFunction DiscreteCNNQFunction DiscreteQFArgmaxPolicy EpsilonGreedyPolicy': (
        'PPO with a CategoricalMLPPolicy'
    ),
    'GaussianMLPValueFunction ZeroBaseline': 'ContinuousMLPBaseline',
    'AddOrnsteinUhlenbeckNoise OUStrategy': 'AddGaussianNoise',
    'HERReplayBuffer HerReplayBuffer ReplayBuffer': 'PathBuffer',
    'LBFGSOptimizer LbfgsOptimizer PenaltyLBFGSOptimizer OptimizerWrapper': 'FirstOrderOptimizer',
    'PearlmutterHVP PerlmutterHvp': 'the default of ConjugateGradientOptimizer, which is exact',
    'OnPolicyVectorizedSampler OffPolicyVectorizedSampler BatchSampler RL2Sampler': 'LocalSampler',
    'VecWorker': 'DefaultWorker, which steps all of its envs side by side',
    'TimeStepBatch': 'EpisodeBatch',
    'Wrapper TaskNameWrapper': 'gymnasium.Wrapper',
    'BulletEnv DMControlEnv DmControlEnv GridWorldEnv': 'GymEnv, around any gym or Gymnasium env',
    'RLAlgorithm MetaRLAlgorithm': 'Algorithm',
    'run_experiment': 'wrap_experiment',
    'rollout obtain_evaluation_episodes': 'load_agent, or a LocalSampler',
}

NEAREST = {name: nearest for names, nearest in _NEAREST.items() for name in names.split()}
