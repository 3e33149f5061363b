{
 "apiVersion": "apps/v1",
 "kind": "Deployment",
 "metadata": {
  "name": "api",
  "namespace": "shop",
  "labels": {
   "kubeadmiral.io/propagation-policy-name": "api"
  }
 },
 "spec": {
  "replicas": 4,
  "selector": {
   "matchLabels": {
    "app": "api"
   }
  },
  "template": {
   "metadata": {
    "labels": {
     "app": "api"
    }
   },
   "spec": {
    "containers": [
     {
      "name": "main",
      "image": "web:1",
      "resources": {
       "limits": {
        "cpu": "100m"
       }
      },
      "env": [
       {
        "name": "MODE",
        "value": "live"
       }
      ]
     }
    ],
    "volumes": [
     {
      "name": "configmap",
      "configMap": {
       "name": "api"
      }
     },
     {
      "name": "secret",
      "secret": {
       "secretName": "api"
      }
     }
    ]
   }
  }
 }
}
---
{
 "apiVersion": "core.kubeadmiral.io/v1alpha1",
 "kind": "PropagationPolicy",
 "metadata": {
  "name": "api",
  "namespace": "shop"
 },
 "spec": {
  "schedulingMode": "Divide"
 }
}
---
{
 "apiVersion": "v1",
 "kind": "ConfigMap",
 "metadata": {
  "name": "api",
  "namespace": "shop"
 },
 "data": {
  "colour": "green"
 }
}
---
{
 "apiVersion": "v1",
 "kind": "Secret",
 "metadata": {
  "name": "api",
  "namespace": "shop"
 },
 "stringData": {
  "token": "not-a-real-token"
 }
}
---
{
 "apiVersion": "v1",
 "kind": "Service",
 "metadata": {
  "name": "api",
  "namespace": "shop",
  "labels": {
   "kubeadmiral.io/propagation-policy-name": "api"
  }
 },
 "spec": {
  "selector": {
   "app": "api"
  },
  "ports": [
   {
    "port": 80
   }
  ]
 }
}
---
{
 "apiVersion": "batch/v1",
 "kind": "Job",
 "metadata": {
  "name": "seed",
  "namespace": "shop",
  "labels": {
   "kubeadmiral.io/propagation-policy-name": "single"
  }
 },
 "spec": {
  "parallelism": 1,
  "template": {
   "metadata": {
    "labels": {
     "app": "seed"
    }
   },
   "spec": {
    "containers": [
     {
      "name": "main",
      "image": "web:1",
      "resources": {
       "limits": {
        "cpu": "100m"
       }
      }
     }
    ],
    "restartPolicy": "Never"
   }
  }
 }
}