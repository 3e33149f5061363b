{
 "apiVersion": "apps/v1",
 "kind": "Deployment",
 "metadata": {
  "name": "web",
  "namespace": "shop",
  "labels": {
   "kubeadmiral.io/propagation-policy-name": "web"
  }
 },
 "spec": {
  "replicas": 6,
  "selector": {
   "matchLabels": {
    "app": "web"
   }
  },
  "template": {
   "metadata": {
    "labels": {
     "app": "web"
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
  "name": "web",
  "namespace": "shop"
 },
 "spec": {
  "schedulingMode": "Divide"
 }
}
---
{
 "apiVersion": "apps/v1",
 "kind": "Deployment",
 "metadata": {
  "name": "single",
  "namespace": "shop",
  "labels": {
   "kubeadmiral.io/propagation-policy-name": "single"
  }
 },
 "spec": {
  "replicas": 1,
  "selector": {
   "matchLabels": {
    "app": "single"
   }
  },
  "template": {
   "metadata": {
    "labels": {
     "app": "single"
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
  "name": "single",
  "namespace": "shop"
 },
 "spec": {
  "schedulingMode": "Divide",
  "maxClusters": 1
 }
}