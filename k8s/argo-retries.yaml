# Makes retries work on Kubeflow Pipelines 2.17, whose Argo retries only a pod that has vanished:
#   kubectl patch configmap workflow-controller-configmap -n kubeflow --patch-file k8s/argo-retries.yaml
# It replaces both keys whole, for every pipeline on the cluster. If you have changed either, merge
# by hand. docs/cluster-setup.md says what changes for other pipelines.
data:
  # ttlStrategy and limit are KFP's own. Argo merges this strategy into every template, and a step's
  # `retries` replaces the limit alone. The expression picks, line by line:
  #   1. only pods: a DAG ends without a message, and KFP cannot run a DAG twice;
  #   2. never bad input, which would fail again;
  #   3. a pod that vanished, as before;
  #   4. a Sparring step that crashed, known by the message that it leaves;
  #   5. a pod that was drained, preempted or evicted, or whose node shut down.
  workflowDefaults: |
    spec:
      ttlStrategy:
        secondsAfterCompletion: 3600
        secondsAfterSuccess: 3600
        secondsAfterFailure: 3600
      templateDefaults:
        retryStrategy:
          limit: '2'
          retryPolicy: Always
          expression: >-
            lastRetry.message != ""
            && not (lastRetry.message contains "sparring, not retried: ")
            && (lastRetry.status == "Error"
            || lastRetry.message contains "sparring: "
            || lastRetry.message matches "exit code 143|Preempted in|The node (was low|had condition)|node (is )?shut(ting )?down")
  # KFP's launcher dies of SIGTERM at once, and the container with it. This hook runs first, and
  # gives a Sparring step the pod's 30 s of grace to save. In any other pod it finds no file.
  mainContainer: |
    lifecycle:
      preStop:
        exec:
          command:
            - sh
            - -c
            - >-
              file=/tmp/sparring-step.pid; [ -s $file ] || exit 0; pid=$(cat $file); kill -TERM $pid;
              while [ -e $file ] && kill -0 $pid; do sleep 1; done
